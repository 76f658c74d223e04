"""The model's own tokenizer, and ways to put another in its place."""

from abc import ABC, abstractmethod
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

from puna.llama_cpp._llama.refusals import refusals

if TYPE_CHECKING:
    from puna.llama_cpp._llama.loaded import Loaded

__all__ = ["BaseLlamaTokenizer", "LlamaHFTokenizer", "LlamaTokenizer"]


class BaseLlamaTokenizer(ABC):
    @abstractmethod
    def tokenize(self, text: bytes, add_bos: bool = True, special: bool = True) -> list[int]:
        """`special` reads the names of control tokens as those tokens."""

    @abstractmethod
    def detokenize(
        self, tokens: list[int], prev_tokens: list[int] | None = None, special: bool = False
    ) -> bytes:
        """The bytes that `tokens` add to `prev_tokens`. `special` writes control tokens out."""


class LlamaTokenizer(BaseLlamaTokenizer):
    def __init__(self, llama: "Loaded") -> None:
        self._model = llama.model

    @refusals()
    def tokenize(self, text: bytes, add_bos: bool = True, special: bool = True) -> list[int]:
        """As in llama.cpp, `add_bos` also adds the closing token of a model that needs one."""
        return self._model.tokenizer.encode(text, add_bos=add_bos, add_eos=add_bos, special=special)

    @refusals()
    def detokenize(
        self, tokens: list[int], prev_tokens: list[int] | None = None, special: bool = False
    ) -> bytes:
        tokenizer = self._model.tokenizer
        data = b"".join(tokenizer.piece(token, special=special) for token in tokens)
        return data.removeprefix(b" ") if data and tokens[0] == tokenizer.bos else data

    def encode(self, text: str, add_bos: bool = True, special: bool = True) -> list[int]:
        return self.tokenize(text.encode(errors="ignore"), add_bos, special)

    def decode(self, tokens: list[int]) -> str:
        return self.detokenize(tokens).decode(errors="ignore")

    @classmethod
    def from_ggml_file(cls, path: str) -> Self:
        from puna.llama_cpp._llama.loaded import Loaded

        return cls(Loaded(path, vocab_only=True, verbose=False))


class LlamaHFTokenizer(BaseLlamaTokenizer):
    """A tokenizer from transformers."""

    def __init__(self, hf_tokenizer: Any) -> None:
        self.hf_tokenizer = hf_tokenizer

    def tokenize(self, text: bytes, add_bos: bool = True, special: bool = True) -> list[int]:
        return list(self.hf_tokenizer.encode(text.decode(errors="ignore"), add_special_tokens=special))

    def detokenize(
        self, tokens: list[int], prev_tokens: list[int] | None = None, special: bool = False
    ) -> bytes:
        before, after = (
            str(self.hf_tokenizer.decode([*(prev_tokens or []), *more], skip_special_tokens=not special))
            for more in ([], tokens)
        )
        return after[len(before) :].encode(errors="ignore")

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str) -> Self:
        """This needs transformers, which Puna does not install."""
        return cls(import_module("transformers").AutoTokenizer.from_pretrained(pretrained_model_name_or_path))
