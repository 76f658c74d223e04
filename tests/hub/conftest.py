import time

import pytest
from huggingface_hub import constants

from tests.hub.mock_hub import MockHub


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """Points this process and its children at a mock hub and at empty caches, with no token."""
    server, shared = MockHub(), str(tmp_path / "shared")
    environment = {
        "PUNA_CACHE": str(tmp_path / "cache"),
        "HF_ENDPOINT": server.url,
        "HF_HOME": str(tmp_path / "home"),
        "HF_HUB_CACHE": shared,
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "no_proxy": "127.0.0.1",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    # The client read its environment when it was imported.
    settings = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": shared,
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "DOWNLOAD_CHUNK_SIZE": 64,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    sleep = time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: sleep(min(seconds, 0.01)))  # Between its retries.
    yield server
    server.stop()
