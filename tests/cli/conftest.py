import subprocess
import sys

import pytest

from tests.tiny_models import write_tiny_model

PUNA = [sys.executable, "-m", "puna"]


@pytest.fixture(scope="session")
def model_path(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("cli") / "tiny.gguf")


@pytest.fixture
def puna():
    """Runs the program, with `stdin` piped to it."""

    def run(*arguments, stdin=b"", **keywords):
        keywords = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **keywords}
        keywords |= {"input": stdin} if isinstance(stdin, bytes) else {"stdin": stdin}
        done = subprocess.run([*PUNA, *map(str, arguments)], timeout=120, **keywords)
        return done.returncode, (done.stdout or b"").decode(), done.stderr.decode()

    return run
