"""What the tests of `Llama` share."""

import json

from puna.llama_cpp import LlamaGrammar
from tests.tensors import stored
from tests.tiny_models import CONTROLS, tiny_model, write_gguf

BOS, EOS, START, END = map(CONTROLS.index, ["<s>", "</s>", "<|im_start|>", "<|im_end|>"])
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Lima"]}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": CITY}} for name in ("rain", "sun")]
HELLO = [{"role": "user", "content": "hello"}]


def write_endless_model(path, changes=None, **keywords):
    """A random model that never ends its reply."""
    metadata, tensors = tiny_model(**keywords)
    output = tensors["output.weight"].to_floats().copy()
    output[: len(CONTROLS)] = 0
    metadata = {key: value for key, value in (metadata | (changes or {})).items() if value is not None}
    return str(write_gguf(path, metadata, tensors | {"output.weight": stored(output)}))


def saying(text):
    return LlamaGrammar.from_string(f"root ::= {json.dumps(text, ensure_ascii=False)}", verbose=False)


def choice(response):
    return response["choices"][0]


def text(response):
    return choice(response)["text"]


def prompt_of(llama, response):
    return llama.input_ids[: response["usage"]["prompt_tokens"]].tolist()
