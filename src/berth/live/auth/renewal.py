"""Keep a client's credentials valid: one renewal at a time, shared by all requests."""

import asyncio
import logging
from time import monotonic, time

from berth.api.errors import InputError
from berth.live.auth.credentials import ClientConfig, Credentials

_RELOAD_INTERVAL = 10.0  # seconds after which token and certificate files are reread in the background
_MAX_AGE = 40.0  # seconds after which requests block until the files are reread
_RETRY_INTERVAL = 1.0  # seconds between renewals that follow a 401 or a failure

log = logging.getLogger("berth")


class CredentialCache:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self.config: ClientConfig | None = None
        self._renewal: asyncio.Task[ClientConfig] | None = None
        self._is_rejected = False
        self._renew_at = self._valid_until = self._retry_at = 0.0

    @property
    def is_blocked(self) -> bool:
        """Whether requests are waiting for a renewal."""
        return self._renewal is not None and not self._is_valid()

    async def get_config(self) -> ClientConfig:
        """Raises InputError only if there have never been credentials: a failed renewal keeps the previous ones."""
        if self.config and self._is_valid():
            if monotonic() >= self._renew_at:
                self._start_renewal()
            return self.config
        return await asyncio.shield(self._start_renewal())

    def invalidate_config(self, config: ClientConfig, *, rejected: bool) -> None:
        """Renew before the next request, unless `config` has been replaced already."""
        if config == self.config:
            self._valid_until = 0.0
            self._is_rejected |= rejected

    def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()

    def _is_valid(self) -> bool:
        """Expiry is compared with the wall clock, because the monotonic clock stops while a machine is suspended."""
        if self.config is None or self._is_rejected:
            return False
        return monotonic() < self._valid_until and time() < self.config.expires_at

    def _start_renewal(self) -> asyncio.Task[ClientConfig]:
        if self._renewal is None:
            self._renewal = asyncio.create_task(self._renew_config())
        return self._renewal

    async def _renew_config(self) -> ClientConfig:
        try:
            await asyncio.sleep(self._retry_at - monotonic())
            rejected = self._is_rejected
            try:
                config, failed = await self._credentials.get_client_config(rejected=rejected), False
            except InputError as error:
                if self.config is None:
                    raise
                log.warning("%s", error)
                config, failed = self.config, True
            if rejected or config != self.config:
                self._is_rejected = False
            now = monotonic()
            self.config, self._renew_at, self._valid_until = config, now + _RELOAD_INTERVAL, now + _MAX_AGE
            self._retry_at = now + _RETRY_INTERVAL if rejected or failed else 0.0
            return config
        finally:
            self._renewal = None
