"""Connections to Google share one TLS context, and still verify the server."""

import ssl
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from ipaddress import ip_address
from threading import Thread

import pytest
import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tools.sources.cloud.identity import build_token_identity


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.end_headers()


def write_certificate(path, address):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days=1))
    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))])
    certificate = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    pem, key_format = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    private = key.private_bytes(pem, key_format, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + private)


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Return a function that starts a server, and returns one that sends it a request."""
    server = HTTPServer(("127.0.0.1", 0), Handler)

    def start(*, certified="127.0.0.1", is_trusted=True):
        path = tmp_path / "server.pem"
        write_certificate(path, certified)
        if is_trusted:
            monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(path))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(path)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        session = build_token_identity("token", "reader@example.com").session
        return lambda: session.get(f"https://127.0.0.1:{server.server_port}/", timeout=30)

    yield start
    server.shutdown()
    server.server_close()


def test_the_trusted_certificates_are_read_once(serve, monkeypatch):
    send, readings, load = serve(), [], ssl.SSLContext.load_verify_locations

    def record_and_load(context, *paths):
        readings.append(paths)
        load(context, *paths)

    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", record_and_load)
    assert [send().status_code for _ in range(3)] == [204] * 3
    assert len(readings) == 1


@pytest.mark.parametrize("flaw", [{"is_trusted": False}, {"certified": "127.0.0.2"}])
def test_an_unknown_or_misnamed_server_is_refused(serve, flaw):
    with pytest.raises(requests.exceptions.SSLError):
        serve(**flaw)()
