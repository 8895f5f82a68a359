"""Feature extractors. `registry` maps each value of `model.name` to one of them."""
