"""What `import puna` offers."""

from puna.api.model import Model
from puna.api.prompts import Infill
from puna.api.results import CacheView, Canvas, Completion, Logprob, Ranked, Score, Usage
from puna.api.sequence import Sequence
from puna.api.stream import Stream
from puna.chat import Delta, ToolCall, ToolCallDelta
from puna.engine.stats import Stats
from puna.tokenizers import SpecialTokens

__all__ = [
    "CacheView",
    "Canvas",
    "Completion",
    "Delta",
    "Infill",
    "Logprob",
    "Model",
    "Ranked",
    "Score",
    "Sequence",
    "SpecialTokens",
    "Stats",
    "Stream",
    "ToolCall",
    "ToolCallDelta",
    "Usage",
]
