"""The tool-call dialects, one module for each family."""
