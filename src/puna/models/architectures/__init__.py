"""A module for each architecture, under its name in GGUF. Its `build` makes the graph from ids to results."""
