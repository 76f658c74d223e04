"""A drop-in for llama-cpp-python."""
