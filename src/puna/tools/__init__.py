"""Jobs that are built on the API and its engine."""
