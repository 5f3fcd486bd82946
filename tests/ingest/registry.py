"""A stand-in for a schema registry, on loopback, with the routes that serializers and the bridge use."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Registry(ThreadingHTTPServer):
    """Set `status` to fail every request with it, and `login` to ask for that Authorization header."""

    status = login = None

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.entries, self.n_reads = [], 0

    def add(self, entry, subject="s"):
        self.entries.append(entry | {"id": len(self.entries) + 1, "subject": subject, "version": 1})
        return self.entries[-1]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        entry = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer(200, self.server.add(entry, unquote(urlsplit(self.path).path.split("/")[2])))

    def do_GET(self):
        registry = self.server
        registry.n_reads += 1
        _, _, path, query, _ = urlsplit(self.path)
        if status := registry.status or (401 if self.headers["Authorization"] != registry.login else None):
            return self.answer(status, {"error_code": status})
        for entry in registry.entries:
            is_listed = not entry.get("deleted") or query == "deleted=true"
            if path == f"/schemas/ids/{entry['id']}" or (
                is_listed and path == f"/subjects/{entry['subject']}/versions/1"
            ):
                return self.answer(200, entry)
        code = {"schemas": 40403, "subjects": 40401}.get(path.split("/")[1], 404)
        self.answer(404, {"error_code": code})

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def running_registry():
    with Registry() as registry:
        threading.Thread(target=registry.serve_forever, args=[0.01], daemon=True).start()
        yield registry
        registry.shutdown()
