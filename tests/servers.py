"""Real processes for tests: `littoral serve`, and a small OIDC provider on loopback."""

import json
import os
import socket
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import grpc
import jwt
import trustme
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.conftest import PROGRAMS


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return outcome


@contextmanager
def serving(home, *arguments, port=None, **settings):
    """Yields the process, with its `address` and the path of its `log`."""
    port = port or free_port()
    settings = {f"LITTORAL_{name.upper()}": str(value) for name, value in {"home": home, **settings}.items()}
    log = home.with_name(f"{home.name}-{port}.log")
    with log.open("w") as output:
        command = [PROGRAMS / "littoral", "serve", *arguments, "--listen", f"127.0.0.1:{port}"]
        process = subprocess.Popen(command, env=os.environ | settings, stderr=output)
    process.address, process.log = f"127.0.0.1:{port}", log
    try:
        until(lambda: '"serving"' in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        process.terminate()
        process.wait(60)


def raw_call(address, method, message=b"", headers=()):
    """The status code that one call ends with, made without the SDK."""
    with grpc.insecure_channel(address) as channel:
        rpc = channel.stream_stream(f"/{method.service}/{method.name}")
        try:
            list(rpc(iter([message]), metadata=headers, timeout=60))
        except grpc.RpcError as error:
            return error.code()
    return grpc.StatusCode.OK


class Authority:
    """A private authority in `file`, and what a server on loopback needs to be trusted under it."""

    def __init__(self, folder):
        authority, self.file, self.key_and_chain = trustme.CA(), folder / "authority.pem", folder / "server.pem"
        authority.cert_pem.write_to_path(self.file)
        authority.issue_cert("127.0.0.1", "localhost").private_key_and_cert_chain_pem.write_to_path(self.key_and_chain)
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(self.key_and_chain)


class Provider(ThreadingHTTPServer):
    """Discovery, keys, the device flow and single-use refresh tokens. The person approves on the second poll."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _ProviderPages)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.issuer = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.key = rsa.generate_private_key(65537, 2048)
        self.polls = self.refreshes = self.skew = 0
        self.lifetime, self.claims = 3600, {"groups": ["admins"]}
        self.forms, self.refusal = [], None
        self.key_name, self.key_fetches, self.dropped_polls, self.unrenewable = "only", 0, 0, None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def token(self, subject="ada", key=None, key_name=None, **claims):
        usual = {"iss": self.issuer, "aud": "littoral", "sub": subject, "exp": time.time() + self.lifetime}
        return jwt.encode(usual | claims, key or self.key, "RS256", {"kid": key_name or self.key_name})


class _ProviderPages(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server.issuer
        key = jwt.algorithms.RSAAlgorithm.to_jwk(self.server.key.public_key(), as_dict=True)
        endpoints = {
            name: f"{issuer}/{name}" for name in ("jwks_uri", "token_endpoint", "device_authorization_endpoint")
        }
        self.server.key_fetches += self.path == "/jwks_uri"
        self._answer(
            {"keys": [key | {"kid": self.server.key_name}]}
            if self.path == "/jwks_uri"
            else endpoints | {"issuer": issuer}
        )

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self.server.forms.append(form)
        if self.server.refusal:
            return self._answer(self.server.refusal, 400)
        if self.path == "/device_authorization_endpoint":
            codes = {"device_code": "device", "user_code": "WDJB-MJHT", "verification_uri": self.server.issuer}
            return self._answer(codes | {"interval": 0.05, "expires_in": 60})
        if self.server.dropped_polls:
            self.server.dropped_polls -= 1
            return time.sleep(0.3)
        if form["grant_type"] == "refresh_token":
            if self.server.unrenewable in form["scope"].split():
                return self._answer({"error": "invalid_request", "error_description": "AADSTS90009: for itself"}, 400)
            self.server.refreshes += 1
            if form["refresh_token"] != str(self.server.polls):
                return self._answer({"error": "invalid_grant"}, 400)
        self.server.polls += 1
        if self.server.polls == 1:
            return self._answer({"error": "authorization_pending"}, 400)
        tokens = {"access_token": self.server.token(**self.server.claims), "refresh_token": str(self.server.polls)}
        return self._answer(tokens | {"expires_in": self.server.lifetime})

    def _answer(self, body, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def date_time_string(self, timestamp=None):
        return super().date_time_string(time.time() + self.server.skew)

    def log_message(self, *_):
        pass
