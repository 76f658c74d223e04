"""Kernel generators: each takes shapes and returns a function in the language of `puna.jit`."""
