"""Loopback TLS servers for credential tests: an API server that records identities, and an OIDC issuer."""

import base64
import ipaddress
import json
import ssl
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Authority:
    """A certificate authority, whose certificate is in the file `path`."""

    def __init__(self, path):
        self.path, self._key = path, ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string(f"CN={path.stem}")
        path.write_text(self._sign_certificate(self._name, self._key, x509.BasicConstraints(True, None)))

    def issue_key_pair(self, common_name):
        key = ec.generate_private_key(ec.SECP256R1())
        loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
        certificate = self._sign_certificate(x509.Name.from_rfc4514_string(f"CN={common_name}"), key, loopback)
        pem = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return certificate, pem.decode()

    def _sign_certificate(self, subject, key, extension):
        now, day = datetime.now(UTC), timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        certificate = builder.add_extension(extension, critical=False).sign(self._key, hashes.SHA256())
        return certificate.public_bytes(serialization.Encoding.PEM).decode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        status, document = self.server.handle_api_request(self)
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if not self.server.keep_alive:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self.do_GET()

    def log_message(self, *_):
        pass


class _TlsServer(ThreadingHTTPServer):
    keep_alive = True

    def __init__(self, authority):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.set_authority(authority)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def set_authority(self, authority):
        pem = authority.path.with_suffix(".server")
        pem.write_text("".join(authority.issue_key_pair("server")))
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(pem)
        self._tls.load_verify_locations(authority.path)
        self._tls.verify_mode = ssl.CERT_OPTIONAL

    def finish_request(self, request, client_address):
        try:
            with self._tls.wrap_socket(request, server_side=True) as connection:
                super().finish_request(connection, client_address)
        except OSError:  # the client rejected the certificate, or disconnected
            pass


class ApiServer(_TlsServer):
    """Serves empty lists. An identity is the client certificate's common name, else the Authorization credential."""

    def __init__(self, authority):
        self.identities, self.revoked, self.last_headers = [], set(), {}
        super().__init__(authority)

    def handle_api_request(self, request):
        certificate = request.connection.getpeercert()
        credential = request.headers.get("Authorization", "").removeprefix("Bearer ")
        identity = certificate["subject"][0][0][1] if certificate else credential
        self.identities.append(identity)
        self.last_headers = request.headers
        if identity in self.revoked:
            return 401, {"kind": "Status", "apiVersion": "v1", "code": 401, "message": "Unauthorized"}
        return 200, {"metadata": {"resourceVersion": "1"}, "items": []}


def create_id_token(subject, lifetime):
    claims = json.dumps({"sub": subject, "exp": int(time.time()) + lifetime}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.SECRET"


class Issuer(_TlsServer):
    """Accepts each refresh token once. Its errors echo the request."""

    def __init__(self, authority):
        self.refresh_token, self.id_tokens, self.request_count = "SECRET-refresh-0", [], 0
        self.lifetime, self.accepts_basic, self.omitted_field = 3600, True, None
        super().__init__(authority)
        self.token_endpoint = f"{self.url}/token"

    def handle_api_request(self, request):
        self.request_count += 1
        if request.path == "/.well-known/openid-configuration":
            return 200, {"token_endpoint": self.token_endpoint}
        if self.accepts_basic:
            expected = base64.b64encode(b"berth:SECRET%2Fclient").decode()
            authenticated = request.headers.get("Authorization") == f"Basic {expected}"
        else:
            authenticated = request.form.get("client_secret") == "SECRET/client"
        if not authenticated or request.form["refresh_token"] != self.refresh_token:
            return 400, {"error": "invalid_grant", "error_description": str(request.form)}
        self.id_tokens.append(create_id_token(len(self.id_tokens), self.lifetime))
        if self.omitted_field != "refresh_token":
            self.refresh_token = f"SECRET-refresh-{len(self.id_tokens)}"
        reply = {"access_token": "unused", "id_token": self.id_tokens[-1], "refresh_token": self.refresh_token}
        return 200, {field: value for field, value in reply.items() if field != self.omitted_field}
