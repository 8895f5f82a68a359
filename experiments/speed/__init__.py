"""Training steps beside USB's `semilearn` and plain PyTorch: `make benchmark`."""
