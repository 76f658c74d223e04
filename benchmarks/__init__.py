"""Measurements beside llama.cpp. They need the `reference` extra."""
