"""Image operations and augmentation policies, in pure JAX."""
