"""Back ends turn a graph into something that runs."""
