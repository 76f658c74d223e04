"""The calls of llama.cpp's C interface, as llama-cpp-python binds them, answered by Puna."""
