"""A real server process."""

import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx
from prometheus_client.parser import text_string_to_metric_families


class Server:
    def __init__(self, process):
        self.process, self.log = process, []
        for line in process.stderr:
            self.log.append(line)
            if line.startswith("Listening on "):
                break
        else:
            raise AssertionError("".join(self.log))
        self.url = line.split()[-1]
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        threading.Thread(
            target=lambda: [self.log.append(each) for each in process.stderr], daemon=True
        ).start()

    def post(self, path, **body):
        return self.http.post(path, json=body)

    def metric(self, name):
        """Summed over the models."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return sum(sample.value for family in families for sample in family.samples if sample.name == name)

    def wait_for(self, name, value):
        deadline = time.monotonic() + 60
        while (now := self.metric(name)) != value:
            assert time.monotonic() < deadline, f"{name} stays at {now}"
            time.sleep(0.01)


@contextmanager
def serving(*arguments, environment=None):
    command = [sys.executable, "-m", "puna", "serve", "--port", "0", "-t", "1", *map(str, arguments)]
    process = subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | (environment or {})
    )
    try:
        server = Server(process)
        with server.http:
            yield server
    finally:
        process.kill()
        process.wait()
