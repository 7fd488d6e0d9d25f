"""A lab's certificate, token and kubeconfig, generated at each start and readable only by their owner."""

import base64
import ipaddress
import json
import os
import secrets
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LOOPBACK = "127.0.0.1"
CONTEXT_NAME = "berth-lab"


class Credentials:
    def __init__(self, directory: Path) -> None:
        """`directory` must be private: `ssl` loads a key only from a file, which is written there and deleted."""
        self.token = secrets.token_urlsafe(32)
        key = ec.generate_private_key(ec.SECP256R1())
        self.certificate = _build_certificate(key).public_bytes(serialization.Encoding.PEM)
        key_pem = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        self.tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        pem_path = directory / "server.pem"
        _write_private_file(pem_path, self.certificate + key_pem)
        self.tls_context.load_cert_chain(pem_path)
        pem_path.unlink()

    def write_kubeconfig(self, path: Path, port: int) -> None:
        cluster = {
            "server": f"https://{LOOPBACK}:{port}",
            "certificate-authority-data": base64.b64encode(self.certificate).decode(),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": CONTEXT_NAME,
            "clusters": [{"name": CONTEXT_NAME, "cluster": cluster}],
            "users": [{"name": CONTEXT_NAME, "user": {"token": self.token}}],
            "contexts": [{"name": CONTEXT_NAME, "context": {"cluster": CONTEXT_NAME, "user": CONTEXT_NAME}}],
        }
        _write_private_file(path, json.dumps(config, indent=2).encode())


def _write_private_file(path: Path, content: bytes) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)


def _build_certificate(key: ec.EllipticCurvePrivateKey) -> x509.Certificate:
    """Return a certificate for loopback, self-signed with `key`. It is not a CA, so it cannot sign others."""
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, CONTEXT_NAME)])
    hosts = [x509.IPAddress(ipaddress.ip_address(LOOPBACK)), x509.DNSName("localhost")]
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
