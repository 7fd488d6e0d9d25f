"""TLS client contexts from kubeconfig fields."""

import base64
import os
import ssl
import sys
import tempfile
from pathlib import Path

from berth.api.errors import InputError
from berth.api.meta.objects import Json


def read_pem(section: Json, field: str) -> bytes:
    """Return the content of `FIELD-data`, else of the file that `field` names. It is empty only if neither is set."""
    if data := section.get(f"{field}-data"):
        try:
            content = base64.b64decode(data)
        except ValueError, TypeError:
            raise InputError(f"{field}-data is not base64") from None
    elif path := section.get(field):
        try:
            content = Path(path).read_bytes()
        except OSError as error:  # the path is omitted: PEM data pasted into this field would be printed
            raise InputError(f"cannot read the file that {field} names: {error.strerror}") from None
    else:
        return b""
    if not content:
        raise InputError(f"{field} is empty")
    return content


def create_tls_context(
    authority: bytes, certificate: bytes = b"", key: bytes = b"", *, verify: bool = True
) -> ssl.SSLContext:
    """Return a context that trusts only `authority`, or the system's root certificates if it is empty."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # not VERIFY_X509_STRICT, which rejects older clusters' CAs
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif not authority:
        context.load_default_certs()
    else:
        try:
            context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
        except ssl.SSLError, ValueError:
            raise InputError("the certificate authority is not a PEM certificate") from None
    if certificate or key:
        try:
            _load_key_pair(context, certificate + b"\n" + key)
        except ssl.SSLError:
            raise InputError("the client certificate and key are not a matching, unencrypted PEM pair") from None
    return context


def _load_key_pair(context: ssl.SSLContext, pem: bytes) -> None:
    """`ssl` loads keys only from a path. On Linux an in-memory file needs no writable file system."""
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        with open(os.memfd_create("client-key"), "wb", buffering=0) as file:
            file.write(pem)
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password="")
    else:
        with tempfile.TemporaryDirectory() as directory:  # mode 0700
            path = Path(directory, "client.pem")
            path.write_bytes(pem)
            context.load_cert_chain(path, password="")
