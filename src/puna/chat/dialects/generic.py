"""For a template that knows no tools: Hermes's tags, which most models have met in their training."""

from dataclasses import replace

from puna.chat.dialects.hermes import HERMES

# A copy, so that `is` tells a model that has only been told of this form from one that was trained on it.
GENERIC = replace(HERMES)
