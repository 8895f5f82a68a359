"""The file formats of the published face benchmarks, and the metrics that are specific to one."""
