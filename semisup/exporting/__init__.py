"""Serialises a trained model to one self-contained file, in ONNX or `jax.export` format."""
