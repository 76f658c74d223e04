"""The parts of `Llama`: it loads, steps, completes and embeds."""
