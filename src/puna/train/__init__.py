"""Gradients of a graph, and AdamW."""
