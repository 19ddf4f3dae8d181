"""An S3 store with the gaps that some real ones have. It knows no bulk deletion, and can ignore If-None-Match."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

UNSET = {"lifecycle": "NoSuchLifecycleConfiguration", "object-lock": "ObjectLockConfigurationNotFoundError"}
# What an agent such as EKS Pod Identity's hands out, here at /role.
ROLE = {"AccessKeyId": "role", "SecretAccessKey": "any", "Token": "any", "Expiration": "2100-01-01T00:00:00Z"}


class PartialStore(ThreadingHTTPServer):
    def __init__(self, tls):
        super().__init__(("127.0.0.1", 0), _Pages)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.objects, self.ignores_conditions = {}, False
        self.settings = {"versioning": "<VersioningConfiguration/>"}
        self.requests = []  # each path, with its signature
        self.env = {
            "LITTORAL_STORE_URL": "s3://littoral",
            "AWS_ENDPOINT": f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}",
            "AWS_ACCESS_KEY_ID": "any",
            "AWS_SECRET_ACCESS_KEY": "any",
        }
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        if self.path.endswith("/role"):
            return self._answer(200, json.dumps(ROLE).encode())
        for name in parse_qs(urlsplit(self.path).query, keep_blank_values=True):
            if name in self.server.settings:
                return self._answer(200, self.server.settings[name].encode())
            if name in UNSET:
                return self._answer(404, f"<Error><Code>{UNSET[name]}</Code></Error>".encode())
            return self._answer(200, b"<ListBucketResult><Name>littoral</Name></ListBucketResult>")
        content = self.server.objects.get(self.path)
        return self._answer(404) if content is None else self._answer(200, content)

    def do_PUT(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["If-None-Match"] and self.path in self.server.objects and not self.server.ignores_conditions:
            return self._answer(412)
        self.server.objects[self.path] = content
        return self._answer(200)

    def do_DELETE(self):
        self.server.objects.pop(self.path, None)
        self._answer(204)

    def _answer(self, status, content=b""):
        self.send_response(status)
        for name, value in {
            "Content-Length": len(content),
            "ETag": '"0"',
            "Last-Modified": self.date_time_string(),
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
