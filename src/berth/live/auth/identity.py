"""The client's identity, and the interface of its providers."""

import math
from typing import Protocol

import msgspec


class Identity(msgspec.Struct, frozen=True):
    authorization: str = ""  # the value of the Authorization header
    certificate: bytes = b""  # PEM
    key: bytes = b""  # PEM
    expires_at: float = math.inf  # Unix time


class IdentityProvider(Protocol):
    async def get_identity(self, *, rejected: bool) -> Identity:
        """Return the identity, or raise InputError. `rejected` means that the previous one got status 401."""
