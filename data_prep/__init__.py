"""One preparation recipe per public benchmark. Run one as `python -m data_prep.NAME --help`."""
