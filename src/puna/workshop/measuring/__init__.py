"""What the importance matrix and perplexity share: a checked model, a text's chunks, and their steps."""
