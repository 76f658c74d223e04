"""`/tokenize`, `/detokenize` and `/apply-template`"""

from pydantic import Field, StrictInt

from puna.errors import InputError
from puna.options import GenerationOptions
from puna.protocol.call import Call
from puna.protocol.catalog import Served
from puna.protocol.endpoint import Answer, Endpoint
from puna.protocol.llama.failures import llama_error
from puna.protocol.llama.prompts import Mixed, tokens_of
from puna.protocol.openai.chat import ChatRequest
from puna.protocol.requests import Request

MOST_PIECES = 1_000_000


class TokenizeRequest(Request):
    content: Mixed = ""
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


class DetokenizeRequest(Request):
    tokens: list[StrictInt] = Field([], max_length=MOST_PIECES)


class TemplateRequest(ChatRequest):
    add_generation_prompt: bool = True


def tokenize(request: TokenizeRequest, served: Served, call: Call) -> Answer:
    adds = request.add_special
    tokens = tokens_of(request.content, served, add_bos=adds, add_eos=adds, special=request.parse_special)
    if not request.with_pieces:
        return {"tokens": tokens}
    if len(tokens) > MOST_PIECES:
        raise InputError(f"content has {len(tokens):,} tokens, and the limit with pieces is {MOST_PIECES:,}")
    return {"tokens": [{"id": each, "piece": _text_or_bytes(served.prompts.piece(each))} for each in tokens]}


def _text_or_bytes(piece: bytes) -> str | list[int]:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)


def detokenize(request: DetokenizeRequest, served: Served, call: Call) -> Answer:
    return {"content": spelled(request.tokens, served)}


def spelled(tokens: list[int], served: Served) -> str:
    """Unlike `Model.detokenize` it keeps a first word's space, so that the texts of two lists add up."""
    tokenizer = served.prompts.with_vocabulary()
    return b"".join(tokenizer.piece(each, special=True) for each in tokens).decode(errors="replace")


def apply_template(request: TemplateRequest, served: Served, call: Call) -> Answer:
    options = GenerationOptions.from_keywords(request.chat_options(served))
    text = served.prompts.chat.render(
        request.conversation(), options, opens_reply=request.add_generation_prompt
    )
    bos = spelled(served.model.tokenize(""), served)  # `/completion` adds it again.
    return {"prompt": text.removeprefix(bos)}


TOKENIZE = Endpoint(TokenizeRequest, tokenize, runs_model=False, error=llama_error)
DETOKENIZE = Endpoint(DetokenizeRequest, detokenize, runs_model=False, error=llama_error)
APPLY_TEMPLATE = Endpoint(TemplateRequest, apply_template, runs_model=False, error=llama_error)
