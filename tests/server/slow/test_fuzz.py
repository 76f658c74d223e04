"""schemathesis makes requests from the server's own OpenAPI schema, sound and unsound."""

import subprocess
import sys

from tests.server.running import serving


def test_schemathesis_finds_no_500(files, tmp_path):
    models = [files[name] for name in ("chat", "encoder", "ranker")]
    with serving(*models, "-c", 128) as server:
        options = (
            "--checks not_a_server_error --max-examples 30 --seed 1 --suppress-health-check all --no-color"
        )
        command = [
            sys.executable,
            "-m",
            "schemathesis.cli",
            "run",
            f"{server.url}/openapi.json",
            *options.split(),
        ]
        result = subprocess.run(
            [*command, "--phases", "coverage,fuzzing"], cwd=tmp_path, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout[-5000:] + result.stderr
        assert server.metric("llamacpp:tokens_predicted_total") > 0
    assert "Traceback" not in "".join(server.log)
