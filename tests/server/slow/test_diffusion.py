import openai
import pytest

import puna
from tests.designs.diffusion import TINY
from tests.server.running import serving

MESSAGES = [{"role": "user", "content": "the cat"}]


def test_a_diffusion_model_is_served(tmp_path):
    path, own = (
        TINY["llada"].write(tmp_path / "llada.gguf"),
        {"diffusion_block_length": 8, "ignore_eos": True},
    )
    with puna.Model(path) as model:
        wanted = model.chat(MESSAGES, seed=1, max_tokens=24, diffusion_steps=6, **own).text
    with (
        serving(path, "--diffusion-steps", 6) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client,
    ):
        request = {"model": "", "messages": MESSAGES, "seed": 1, "max_tokens": 24, "extra_body": own}
        first, second = client.chat.completions.create(n=2, **request).choices
        chunks = client.chat.completions.create(stream=True, **request)
        assert first.message.content == wanted != second.message.content
        assert "".join(each.choices[0].delta.content or "" for each in chunks) == wanted
        with pytest.raises(openai.BadRequestError, match="diffusion model"):
            client.chat.completions.create(response_format={"type": "json_object"}, **request)
        for route, body in {
            "/completion": {"prompt": "a", "n_predict": 4, "n_probs": 1},
            "/v1/completions": {"prompt": "a"},
            "/v1/messages": {"messages": MESSAGES, "max_tokens": 4},
            "/v1/responses": {"input": "a", "max_output_tokens": 16},
            "/v1/embeddings": {"input": "a"},
        }.items():
            assert server.post(route, **body).status_code == 200, route
        assert "for completion" in "".join(server.log)
