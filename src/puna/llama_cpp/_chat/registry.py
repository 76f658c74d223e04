"""Chat handlers by the names that `chat_format` takes."""

from collections.abc import Callable
from typing import Any, ClassVar, Protocol, TypeVar


class LlamaChatCompletionHandler(Protocol):
    def __call__(self, *, llama: Any, messages: Any, **kwargs: Any) -> Any:
        """It gets the arguments of `create_chat_completion` by keyword, and returns that call's result."""


_Handler = TypeVar("_Handler", bound=LlamaChatCompletionHandler)


class LlamaChatCompletionHandlerNotFoundException(Exception):
    """No handler has this name."""


class LlamaChatCompletionHandlerRegistry:
    """All instances share one table."""

    _chat_handlers: ClassVar[dict[str, LlamaChatCompletionHandler]] = {}

    def register_chat_completion_handler(
        self, name: str, chat_handler: LlamaChatCompletionHandler, overwrite: bool = False
    ) -> None:
        if name in self._chat_handlers and not overwrite:
            raise ValueError(f"the chat format {name!r} exists; replacing it takes overwrite=True")
        self._chat_handlers[name] = chat_handler

    def unregister_chat_handler(self, name: str) -> None:
        if self._chat_handlers.pop(name, None) is None:
            raise ValueError(f"there is no chat format {name!r}")

    def get_chat_completion_handler_by_name(self, name: str) -> LlamaChatCompletionHandler:
        if name not in self._chat_handlers:
            raise LlamaChatCompletionHandlerNotFoundException(
                f"there is no chat format {name!r}; leave it out to use the file's own template, "
                f"or choose from {', '.join(self._chat_handlers)}"
            )
        return self._chat_handlers[name]


def get_chat_completion_handler(name: str) -> LlamaChatCompletionHandler:
    return LlamaChatCompletionHandlerRegistry().get_chat_completion_handler_by_name(name)


def register_chat_completion_handler(name: str) -> Callable[[_Handler], _Handler]:
    def register(handler: _Handler) -> _Handler:
        LlamaChatCompletionHandlerRegistry().register_chat_completion_handler(name, handler)
        return handler

    return register
