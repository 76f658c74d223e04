"""The exceptions of every layer. Each message is one line that names the cause."""


class PunaError(Exception):
    """The base of every error that Puna raises on purpose."""


class ModelNotFoundError(PunaError):
    """A name or path leads to no model, or the model cannot be downloaded."""


class ModelFileError(PunaError):
    """A model's file is damaged, is something else, or contradicts itself."""


class UnsupportedError(PunaError):
    """A sound model uses an architecture, type or feature that Puna does not have."""


class OutOfMemoryError(PunaError):
    """The model or its context does not fit in this machine's memory."""


class InputError(PunaError, ValueError):
    """An option, prompt, message or token id is not valid."""


class PromptTooLongError(InputError):
    """A prompt does not fit in the context."""


class TemplateError(PunaError):
    """A chat template is absent or broken, refuses the messages, or exceeds its budget."""


class StateError(PunaError):
    """A saved sequence is damaged, or does not belong to this model."""


class CancelledError(PunaError):
    """The work was stopped from outside, as by a progress callback."""
