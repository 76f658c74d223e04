"""Tensor operations as data. Models build graphs of them, and back ends run those."""
