"""Schedule, run, record: the one path by which tokens reach a model."""
