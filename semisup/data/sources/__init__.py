"""Readers that turn a layout of images and labels into a stream of `Entry` values."""
