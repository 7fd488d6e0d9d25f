"""List a real cluster once, for `--live` and `berth snapshot`. Only GET requests are sent."""

import asyncio
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from msgspec import Raw

from berth.api.codec import decode_object, deduplicate_pod_specs
from berth.api.errors import InputError
from berth.api.kinds import Kind, find_preferred_kind, is_served
from berth.api.meta.objects import ApiStruct, Object
from berth.api.registry import TYPES_BY_KIND
from berth.api.release_selection import ReleaseSelection, select_release
from berth.api.releases import KubernetesRelease
from berth.live.auth.credentials import find_credentials
from berth.live.client.kubeconfig import Context
from berth.live.client.rest import ApiError, Client, retry_request
from berth.manifests.sources import Progress

_KINDS = tuple(filter(None, map(find_preferred_kind, TYPES_BY_KIND)))
_MAX_ATTEMPTS = 3
_MISSING_CAUSES = {403: "you may not list them in all namespaces", 404: "the server does not serve them"}


class ClusterListing[Item]:
    def __init__(self) -> None:
        self.items: dict[str, list[Item]] = {}
        self.missing_kinds: dict[str, str] = {}  # for each kind that could not be listed, the cause
        self.server_version = ""

    @property
    def notes(self) -> list[str]:
        plurals_by_cause: dict[str, list[str]] = {}
        for kind in _KINDS:
            if kind.kind in self.missing_kinds:
                plurals_by_cause.setdefault(self.missing_kinds[kind.kind], []).append(kind.qualified_plural)
        return [f"missing, because {cause}: {', '.join(plurals)}" for cause, plurals in plurals_by_cause.items()]


class _VersionInfo(ApiStruct):
    git_version: str = ""


def list_live_objects(
    context: Context | str | None = None, progress: Progress | None = None
) -> tuple[list[Object], list[str], str]:
    """Return every object of the kinds that berth models, notes on the unlisted kinds, and the server's version."""
    listing = list_cluster(context, lambda kind, raw: decode_object(raw, kind.api_version, kind.kind), progress)
    for kind in ("Node", "Pod"):
        if kind in listing.missing_kinds:
            raise InputError(f"--live needs the cluster's {kind.lower()}s, and {listing.missing_kinds[kind]}")
    objects = deduplicate_pod_specs(obj for items in listing.items.values() for obj in items)
    return objects, listing.notes, listing.server_version


def list_cluster[Item](
    context: Context | str | None,
    convert: Callable[[Kind, Raw], Item],
    progress: Progress | None,
    max_concurrent_kinds: int = 4,
) -> ClusterListing[Item]:
    """List the kinds that berth models, and apply `convert` to each object as its page arrives."""
    lister = _Lister(Client(find_credentials(context)), convert, progress, max_concurrent_kinds)
    try:
        with asyncio.Runner() as runner:
            # Exiting through the runner cancels every task, which terminates a running exec plugin.
            with suppress(NotImplementedError, RuntimeError):  # on Windows, or outside the main thread
                runner.get_loop().add_signal_handler(signal.SIGTERM, sys.exit, 128 + signal.SIGTERM)
            return runner.run(lister.list_all_kinds())
    except ApiError as error:
        raise InputError(format_api_error(error)) from None


def format_api_error(error: ApiError) -> str:
    if error.code == 401:
        return "the API server does not accept these credentials: log in again, or check the kubeconfig"
    return f"the API server returned status {error.code}: {error}" if error.code else str(error)


async def get_server_version(client: Client, *, retry_unauthorized: bool = True) -> str:
    """Return the server's gitVersion, or "" if /version is forbidden or not served."""
    try:
        info = await retry_request(lambda: client.get("/version", _VersionInfo), max_attempts=_MAX_ATTEMPTS)
    except ApiError as error:
        if error.code == 401 and retry_unauthorized:  # the client renews its credentials first
            return await get_server_version(client, retry_unauthorized=False)
        if error.code not in (403, 404):
            raise
        return ""
    return info.git_version


async def fetch_server_release(client: Client, explicit_release: KubernetesRelease | None = None) -> ReleaseSelection:
    """Return `explicit_release` or else the release nearest to the server's version, with a note if the two differ."""
    return select_release(explicit_release, [await get_server_version(client)])


class _Lister[Item]:
    def __init__(
        self, client: Client, convert: Callable[[Kind, Raw], Item], progress: Progress | None, max_concurrent_kinds: int
    ) -> None:
        self._client, self._convert, self._progress = client, convert, progress
        self._listing: ClusterListing[Item] = ClusterListing()
        self._semaphore = asyncio.Semaphore(max_concurrent_kinds)

    async def list_all_kinds(self) -> ClusterListing[Item]:
        try:
            self._listing.server_version = await get_server_version(self._client)
            release = select_release(None, [self._listing.server_version]).release
            kinds = [kind for kind in _KINDS if is_served(kind, release)]
            self._listing.items = {kind.kind: [] for kind in kinds}
            await asyncio.gather(*map(self._list_kind_with_retries, kinds))
        finally:
            self._client.close()
        return self._listing

    async def _list_kind_with_retries(self, kind: Kind) -> None:
        async with self._semaphore:
            for remaining_attempts in reversed(range(_MAX_ATTEMPTS)):
                try:
                    await self._list_kind(kind)
                    break
                except ApiError as error:
                    self._listing.items[kind.kind].clear()
                    if error.code in _MISSING_CAUSES:
                        self._listing.missing_kinds[kind.kind] = _MISSING_CAUSES[error.code]
                        break
                    # A credential or a continue token may expire between two pages.
                    if error.code not in (401, 410) or not remaining_attempts:
                        raise

    async def _list_kind(self, kind: Kind) -> None:
        items = self._listing.items[kind.kind]
        async for page in self._client.list_pages(kind, {}):
            items += [self._convert(kind, raw) for raw in page.items or ()]
            if self._progress and items:
                self._progress(f"reading the cluster: {len(items):,} {kind.plural}")
