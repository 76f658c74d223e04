"""From floats, or another format, to the types of a quantized file."""
