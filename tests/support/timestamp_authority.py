"""A timestamp authority on loopback, made of `openssl ts`. Import the fixture `authority` to use it."""

import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.shared import skip_or_fail

NAME = "Loopback Authority"
CONFIGURATION = """
[req]
distinguished_name = empty
[empty]
[issuer]
basicConstraints = critical, CA:TRUE
keyUsage = critical, keyCertSign
[signer]
extendedKeyUsage = critical, timeStamping
keyUsage = critical, digitalSignature
[tsa]
default_tsa = ours
[ours]
serial = serial
signer_cert = signer.pem
signer_key = signer.key
signer_digest = sha256
default_policy = 1.2.3.4
digests = sha256
ess_cert_id_alg = sha256
"""
KEYS = {"ec": "ec -pkeyopt ec_paramgen_curve:P-256", "rsa": "rsa:2048"}


class Authority:
    """`url` answers requests and `roots` is its root's file. `requests` holds the headers of each one.

    Like public authorities, it signs through an intermediate certificate, and leaves its root out of tokens.
    """

    def __init__(self, directory, key="ec"):
        self.directory, self.roots, self.url, self.requests = directory, directory / "root.pem", None, []
        (directory / "openssl.cnf").write_text(CONFIGURATION)
        self.create_certificate("root", "Loopback Root", "issuer", "ec")
        self.create_certificate(
            "middle", "Loopback Intermediate", "issuer", "ec", "-CA root.pem -CAkey root.key"
        )
        self.create_certificate("signer", NAME, "signer", key, "-CA middle.pem -CAkey middle.key")

    def run_openssl(self, arguments, *extra_arguments):
        command = ["openssl", *arguments.split(), *extra_arguments]
        return subprocess.run(command, cwd=self.directory, check=True, capture_output=True).stdout

    def create_certificate(self, file, name, role, key, issuer=""):
        self.run_openssl(
            f"req -x509 -config openssl.cnf -extensions {role} -newkey {KEYS[key]} -nodes -days 2 "
            f"-keyout {file}.key -out {file}.pem {issuer} -subj",
            f"/CN={name}",
        )

    def reply(self, query):
        """The HTTP status and the body. A test may replace it."""
        (self.directory / "query.tsq").write_bytes(query)
        return 200, self.run_openssl("ts -reply -config openssl.cnf -queryfile query.tsq -chain middle.pem")


@contextmanager
def serve_authority(directory, key="ec"):
    if not shutil.which("openssl"):
        skip_or_fail("openssl is not installed")
    authority = Authority(directory, key)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            authority.requests.append(self.headers)
            status, body = authority.reply(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(status)
            self.send_header("Content-Type", "application/timestamp-reply")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        authority.url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield authority
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    with serve_authority(tmp_path_factory.mktemp("authority")) as running_authority:
        yield running_authority
