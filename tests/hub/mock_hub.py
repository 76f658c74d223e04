"""As much of the Hub's HTTP interface as downloading uses, on the loopback address."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}  # Name to {file: bytes}.
        self.gated = set()
        self.outage, self.lists_sizes = False, True
        self.breaks = {}  # File to how many more of its transfers end halfway.
        self.stalled = threading.Event()  # Set when a transfer of `stalls` has reached its middle.
        self.stalls, self.resume = None, threading.Event()
        self.requests, self.downloads = [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def commit(self, name):
        return hashlib.sha1(repr(self.repositories[name]).encode()).hexdigest()

    def stop(self):
        self.resume.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Tests hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        parts = path.removeprefix("/api/models").strip("/").split("/")
        name, file = "/".join(parts[:2]), "/".join(parts[4:])
        if hub.outage:
            return self.begin(503)
        if name not in hub.repositories:
            return self.begin(404, {"X-Error-Code": "RepoNotFound"})
        files = hub.repositories[name]
        if path.startswith("/api/"):
            siblings = [
                {"rfilename": each, "size": len(data) if hub.lists_sizes else None}
                for each, data in files.items()
            ]
            body = json.dumps({"id": name, "sha": hub.commit(name), "siblings": siblings}).encode()
            self.begin(200, length=len(body))
            return self.wfile.write(body)
        if name in hub.gated:
            return self.begin(401, {"X-Error-Code": "GatedRepo"})
        return self.send_file(file, files[file], hub.commit(name))

    do_HEAD = do_GET

    def send_file(self, file, data, commit):
        hub, start = self.server, int(self.headers.get("Range", "bytes=0-")[6:-1])
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha256(data).hexdigest()}
        self.begin(206 if start else 200, headers, len(data) - start)
        if self.command == "HEAD":
            return
        hub.downloads.append(file)
        middle = max(start, len(data) // 2)
        self.wfile.write(data[start:middle])
        if file == hub.stalls:
            hub.stalled.set()
            hub.resume.wait(30)
        if hub.breaks.get(file):
            hub.breaks[file] -= 1
        else:
            self.wfile.write(data[middle:])

    def begin(self, status, headers=None, length=0):
        self.send_response(status)
        for name, value in {"Content-Length": length, **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *arguments):
        """Keep the test's output clean."""
