"""Loading a run's models, and applying them to data sets, files and arrays."""
