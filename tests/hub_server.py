"""A stand-in for the Hugging Face Hub on loopback. It serves the folders under a root as repositories."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "c0ffee" + "0" * 34
TOKEN = "hf_for_tests"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.server.sent += len(body)
        self.wfile.write(body)

    def do_GET(self):
        path = urlsplit(self.path).path
        self.server.requests.append(path)
        if self.server.status:
            return self.reply(self.server.status)
        found = re.fullmatch(
            r"/api/models/([^/]+/[^/]+)(?:/revision/(.+))?()|/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path
        )
        if not found:
            return self.reply(404)
        name, revision, file = found.groups()[:3] if found[1] else found.groups()[3:]
        folder = self.server.root / name
        if not folder.is_dir():
            return self.reply(401, X_Error_Code="RepoNotFound")
        if unquote(revision or "main") not in ("main", "refs/pr/1", COMMIT):
            return self.reply(404, X_Error_Code="RevisionNotFound")
        if not file:
            files = [path for path in folder.rglob("*") if path.is_file()]
            siblings = [{"rfilename": str(path.relative_to(folder)), "size": path.stat().st_size} for path in files]
            return self.reply(200, json.dumps({"id": name, "sha": COMMIT, "siblings": siblings}).encode())
        if "gated" in name and self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.reply(401, X_Error_Code="GatedRepo")
        with (folder / unquote(file)).open("rb") as stream:
            if not self.server.takes_ranges:
                return self.reply(200, stream.read())
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            stream.seek(first)
            return self.reply(206, stream.read(last - first + 1))


class Hub(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root = root
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.sent = 0
        self.status = None  # of every reply, if it is set
        self.takes_ranges = True
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def handle_error(self, *_):
        """A client that has read enough hangs up."""
