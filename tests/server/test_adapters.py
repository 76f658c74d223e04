import httpx

import puna
from tests.server.running import serving
from tests.tiny_adapters import write_random_adapter

PROMPT = list(range(5, 80))


def test_each_request_chooses_its_adapters(files, tmp_path):
    one, two = (write_random_adapter(tmp_path / f"{seed}.gguf", files["chat"], seed=seed) for seed in (1, 2))
    with puna.Model(files["chat"], lora=[one, two], threads=1) as model:
        expected = [
            model.generate(PROMPT, max_tokens=8, temperature=0, lora_scales=scales).tokens
            for scales in ([1, 0.5], [], [0, 2])
        ]
    assert len({tuple(each) for each in expected}) == 3

    flags = "--lora", one, "--lora-scaled", f"{two}:0.5", "--threads=1"
    with (
        serving(files["chat"], files["encoder"], *flags) as server,
        httpx.Client(base_url=server.url) as http,
    ):

        def complete(lora):
            body = {"prompt": PROMPT, "n_predict": 8, "temperature": 0, "return_tokens": True, "lora": lora}
            return http.post("/completion", json=body, timeout=60)

        listed = http.get("/lora-adapters").json()
        assert listed == [{"id": 0, "path": "1.gguf", "scale": 1}, {"id": 1, "path": "2.gguf", "scale": 0.5}]
        choices = [None, [{"id": 0, "scale": 0}], [{"id": 1, "scale": 2}], listed]
        assert [complete(each).json()["tokens"] for each in choices] == [*expected, expected[0]]
        for bad in ([{"id": 2, "scale": 1}], [{"path": str(one), "scale": 1}], [{"id": 0, "scale": 1e99}]):
            assert complete(bad).status_code == 400
