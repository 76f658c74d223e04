"""The machinery of reading a reply while it streams. What to look for is up to a layout."""
