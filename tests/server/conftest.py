import openai
import pytest

from tests.server.running import serving
from tests.tiny_models import TEMPLATE, TOKENS, tiny_encoder, tiny_model, write_gguf

INFILL_TOKENS = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
# A template that names the tags makes a model that may think.
THINKING_TEMPLATE = TEMPLATE + "{% if enable_thinking is false %}<think></think>{% endif %}"


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """Tiny models by their names on the server."""
    folder, (metadata, tensors) = tmp_path_factory.mktemp("served"), tiny_model(context=4096)
    kinds = metadata["tokenizer.ggml.token_type"]
    metadata |= {
        "tokenizer.ggml.tokens": TOKENS[:-3] + INFILL_TOKENS,
        "tokenizer.ggml.token_type": [*kinds[:-3], 3, 3, 3],
    }
    models = {
        "chat": (metadata, tensors),
        "thinker": (metadata | {"tokenizer.chat_template": THINKING_TEMPLATE}, tensors),
        "encoder": tiny_encoder(pooling=1),
        "ranker": tiny_encoder(labels=1),
    }
    return {name: write_gguf(folder / f"{name}.gguf", *model) for name, model in models.items()}


@pytest.fixture(scope="session")
def server(files):
    with serving(*files.values(), *(f"--alias={name}" for name in files)) as running:
        yield running
        assert "Traceback" not in "".join(running.log)


@pytest.fixture(scope="session")
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        yield client
