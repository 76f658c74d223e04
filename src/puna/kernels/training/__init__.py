"""Kernels that only training needs. They compute in floats, and threads never share a sum."""
