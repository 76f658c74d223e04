"""Run GGUF language models on kernels that Python generates for your CPU."""
