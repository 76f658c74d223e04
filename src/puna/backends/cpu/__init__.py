"""The CPU back end: a graph becomes a plan of generated kernels that threads replay."""
