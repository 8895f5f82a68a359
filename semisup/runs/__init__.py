"""Run storage: the run directory, its checkpoints, stages, metrics and format migrations."""
