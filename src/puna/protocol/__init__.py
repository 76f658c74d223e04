"""OpenAI's, Anthropic's and llama-server's requests and replies, with no HTTP."""

from puna.protocol.call import Call
from puna.protocol.catalog import Catalog, Listing
from puna.protocol.routes import ENDPOINTS, answer

__all__ = ["ENDPOINTS", "Call", "Catalog", "Listing", "answer"]
