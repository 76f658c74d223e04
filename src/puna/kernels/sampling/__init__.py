"""Kernels for sampling. NumPy's `exp` and partitioning vary with the CPU, and these do not.

Each is one step of a program that narrows a list of candidates. So a chain in any order is one
native call, and needs no kernel of its own.
"""
