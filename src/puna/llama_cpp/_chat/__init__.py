"""Chat handlers: from messages to a prompt, and from its reply to a message."""
