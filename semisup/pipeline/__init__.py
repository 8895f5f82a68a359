"""The input pipeline: samples, reads and augments the batch of each training step."""
