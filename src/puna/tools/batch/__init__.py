"""A file of requests in OpenAI's batch format becomes a file of replies."""

from puna.tools.batch.job import Job, Tally

__all__ = ["Job", "Tally"]
