"""GGUF in and out, and one record for each block format. Nothing here runs a model."""
