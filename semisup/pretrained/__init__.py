"""Pretrained backbones: reading their weights, and converting them to Flax variables."""
