"""The routes that are llama-server's own."""
