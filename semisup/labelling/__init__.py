"""Label noise estimation, label auditing, active learning and pseudo-labelling rounds."""
