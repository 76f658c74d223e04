"""Every option, defined once with its default, range and help. The API and the CLI share these."""

from puna.options.base import Options
from puna.options.generation import GenerationOptions
from puna.options.loading import LONGEST_CONTEXT, LoadOptions

__all__ = ["LONGEST_CONTEXT", "GenerationOptions", "LoadOptions", "Options"]
