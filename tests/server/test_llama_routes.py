"""llama-server's own routes."""

from tests.tiny_models import TEMPLATE


def test_props_describe_the_chosen_model_and_no_path(server, files):
    reply = server.http.get("/props")
    defaults = reply.json()["default_generation_settings"]
    assert (defaults["n_ctx"], reply.json()["chat_template"]) == (4096, TEMPLATE)
    assert {"temperature": 0.8, "n_predict": -1, "seed": 2**32 - 1}.items() <= defaults["params"].items()
    assert files["chat"].parent.name not in reply.text
    assert server.http.get("/props?model=encoder").json()["model_alias"] == "encoder"
    assert server.http.get("/props?model=absent").status_code == 404
