"""Keys, origins, limits and flags."""

import subprocess
import sys

import httpx
import openai
import pytest

from tests.server.running import serving

FRIEND = "https://friend.example"
BODY = {"prompt": "a", "max_tokens": 1}


@pytest.fixture(scope="module")
def locked(files, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys.txt"
    keys.write_text("# The team\r\nfirst\r\n\r\nsecond", encoding="utf-8-sig")
    flags = [
        "--api-key-file",
        keys,
        "--allow-origin",
        f"{FRIEND}/",
        "--max-body",
        1000,
        "-n",
        4,
        "--regex",
        "z+y",
    ]
    with serving(files["chat"], *flags, "--logit-bias", "287+50") as server:
        yield server


def test_the_key_guards_all_but_health_and_the_page(locked):
    paths = locked.http.get("/openapi.json", headers={"x-api-key": "second"}).json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path]] + [
        ("get", "/openapi.json"),
        ("get", "/x"),
    ]
    for headers in (
        {},
        {"authorization": "Bearer firs"},
        {"authorization": "Bearer"},
        {"x-api-key": b"\xff"},
    ):
        unguarded = {
            path
            for method, path in routes
            if locked.http.request(method, path, headers=headers).status_code != 401
        }
        assert unguarded == {"/health", "/v1/health"}
    assert locked.http.get("/").status_code == 200
    with pytest.raises(openai.AuthenticationError):
        openai.OpenAI(base_url=f"{locked.url}/v1", api_key="third").models.list()


def test_flags_give_defaults_that_a_request_can_replace(locked):
    with openai.OpenAI(base_url=f"{locked.url}/v1", api_key="first") as client:
        assert client.completions.create(model="", prompt="a").choices[0].text == "zzzz"
        own = client.completions.create(
            model="", prompt="a", max_tokens=9, extra_body={"grammar": 'root ::= "12345"'}
        )
        assert own.choices[0].text == "12345"


def test_an_allowed_origin_is_told_so_even_when_refused(locked):
    asking = {
        "origin": FRIEND,
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization",
    }
    assert (
        locked.http.options("/v1/completions", headers=asking).headers["access-control-allow-origin"]
        == FRIEND
    )
    refusal = locked.http.post("/v1/completions", json=BODY, headers={"origin": FRIEND})
    assert (refusal.status_code, refusal.headers["access-control-allow-origin"]) == (401, FRIEND)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://stranger.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://localhost:3000", "host": "localhost:8080"}, 403),
        ({"origin": "http://rebound.example:8080", "host": "rebound.example:8080"}, 403),
        ({"host": "rebound.example:8080"}, 403),
        ({"origin": "http://localhost:8080", "host": "localhost:8080"}, 200),
        ({"origin": "http://[::1]:8080", "host": "[::1]:8080"}, 200),
        ({"host": "host.docker.internal:8080"}, 200),
    ],
)
def test_other_origins_cannot_use_the_server(server, headers, status):
    reply = server.http.post("/v1/completions", json=BODY, headers=headers)
    assert reply.status_code == status
    assert "access-control-allow-origin" not in reply.headers


@pytest.mark.parametrize("content", [b" " * 1001, iter([b" " * 600] * 2)], ids=["stated", "chunked"])
def test_a_long_body_is_refused(locked, content):
    reply = locked.http.post("/v1/completions", content=content, headers={"x-api-key": "first"})
    assert (reply.status_code, "1,000 bytes" in reply.json()["error"]["message"]) == (413, True)


@pytest.mark.parametrize(
    "content",
    [b"", b"{", b"[]", b"\xff", b"[" * 10**5, b'{"prompt": "\\ud800"}', b'{"prompt": "a", "top_p": NaN}'],
    ids=lambda each: str(each[:20]),
)
def test_a_body_that_is_not_sound_json_is_refused(server, content):
    reply = server.http.post("/v1/completions", content=content)
    assert (reply.status_code, reply.json()["error"]["type"]) == (400, "invalid_request_error")


def test_a_body_is_json_whatever_its_stated_type(server):
    content = '{"prompt": "a", "max_tokens": 1, "stop": null, "user": "me"}'.encode("utf-8-sig")
    headers = {"content-type": "application/x-www-form-urlencoded"}
    assert server.http.post("/v1/completions", content=content, headers=headers).status_code == 200


def test_unknown_routes_and_files_have_errors_in_the_usual_shape(server):
    for path, status in [
        ("/v1/nothing", 404),
        ("/v1/completions", 405),
        ("/page/..%2Fapp.py", 404),
        ("/page/app.py", 404),
    ]:
        reply = server.http.get(path)
        assert (reply.status_code, set(reply.json()["error"])) == (
            status,
            {"message", "type", "param", "code"},
        )


def test_the_server_refuses_to_start_wrongly(server, files):
    for flags, cause in [
        ([], "name a model"),
        ([files["chat"], "--api-key", ""], "--api-key is empty"),
        ([files["chat"], "--allow-origin", "example.com"], "like https://example.com"),
        ([files["chat"], "--port", httpx.URL(server.url).port], "already in use"),
        ([files["chat"], files["chat"], "--port", 0], "give each an alias"),
    ]:
        command = [sys.executable, "-m", "puna", "serve", *map(str, flags)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (result.returncode, cause in result.stderr, result.stderr.count("\n")) == (1, True, 1)
