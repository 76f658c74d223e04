"""What `import puna` offers."""

from puna.api.model import Model
from puna.api.results import Completion, Score, Usage
from puna.api.stream import Stream
from puna.engine.stats import Stats

__all__ = ["Completion", "Model", "Score", "Stats", "Stream", "Usage"]
