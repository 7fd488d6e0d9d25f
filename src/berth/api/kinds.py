"""The built-in kinds that each release serves by default, and the API versions that Kubernetes has removed."""

from functools import cache

import msgspec
from msgspec.structs import replace

from berth.api.package_data import read_package_data
from berth.api.releases import LATEST_RELEASE, KubernetesRelease


class Subresource(msgspec.Struct, frozen=True):
    name: str
    kind: str
    verbs: tuple[str, ...]
    group: str = ""  # group and version are set where they differ from the parent's, as for Scale and Eviction
    version: str = ""


class Kind(msgspec.Struct, frozen=True):
    group: str
    version: str
    kind: str
    plural: str
    singular: str
    namespaced: bool
    preferred: bool  # whether this is its group's preferred version
    verbs: tuple[str, ...]
    short_names: tuple[str, ...]
    categories: tuple[str, ...]
    subresources: tuple[Subresource, ...]
    release: KubernetesRelease = LATEST_RELEASE  # whose discovery data and schema these are

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def qualified_kind(self) -> str:
        """The kind with its group, as in API messages: `Deployment.apps`."""
        return f"{self.kind}.{self.group}" if self.group else self.kind

    @property
    def qualified_plural(self) -> str:
        """The resource with its group, as in API messages: `deployments.apps`."""
        return f"{self.plural}.{self.group}" if self.group else self.plural


class Removal(msgspec.Struct, frozen=True):
    release: str  # the first release without it
    successor: str  # an API version; empty if the kind has no replacement


_KINDS_BY_RELEASE = msgspec.json.decode(read_package_data("kinds.json.gz"), type=dict[str, msgspec.Raw])


@cache
def list_served_kinds(release: KubernetesRelease) -> tuple[Kind, ...]:
    """Return the kinds in the order of discovery: the core group first, and each group's preferred version first."""
    kinds = msgspec.json.decode(_KINDS_BY_RELEASE[release.version], type=list[Kind])
    return tuple(replace(kind, release=release) for kind in kinds)


KINDS = list_served_kinds(LATEST_RELEASE)  # includes the kinds of every older release
GROUPS = frozenset(entry.group for entry in KINDS)

_BY_TYPE = {(entry.api_version, entry.kind): entry for entry in KINDS}
_BY_NAME = {entry.kind: entry for entry in reversed(KINDS)}

# The release that removed each version: for all of its kinds, or for the named kind.
_REMOVED_IN = {
    "admissionregistration.k8s.io/v1beta1 MutatingWebhookConfiguration": "1.22",
    "admissionregistration.k8s.io/v1beta1 ValidatingWebhookConfiguration": "1.22",
    "apiextensions.k8s.io/v1beta1": "1.22",
    "apiregistration.k8s.io/v1beta1": "1.22",
    "apps/v1beta1": "1.16",
    "apps/v1beta2": "1.16",
    "authentication.k8s.io/v1beta1 TokenReview": "1.22",
    "authorization.k8s.io/v1beta1": "1.22",
    "autoscaling/v2beta1": "1.25",
    "autoscaling/v2beta2": "1.26",
    "batch/v1beta1": "1.25",
    "batch/v2alpha1": "1.21",
    "certificates.k8s.io/v1beta1 CertificateSigningRequest": "1.22",
    "coordination.k8s.io/v1beta1 Lease": "1.22",
    "discovery.k8s.io/v1beta1": "1.25",
    "events.k8s.io/v1beta1": "1.25",
    "extensions/v1beta1": "1.16",
    "extensions/v1beta1 Ingress": "1.22",
    "flowcontrol.apiserver.k8s.io/v1beta1": "1.26",
    "flowcontrol.apiserver.k8s.io/v1beta2": "1.29",
    "flowcontrol.apiserver.k8s.io/v1beta3": "1.32",
    "networking.k8s.io/v1beta1 Ingress": "1.22",
    "networking.k8s.io/v1beta1 IngressClass": "1.22",
    "node.k8s.io/v1beta1": "1.25",
    "policy/v1beta1": "1.25",
    "rbac.authorization.k8s.io/v1beta1": "1.22",
    "scheduling.k8s.io/v1beta1 PriorityClass": "1.22",
    "storage.k8s.io/v1beta1 CSIDriver": "1.22",
    "storage.k8s.io/v1beta1 CSINode": "1.22",
    "storage.k8s.io/v1beta1 CSIStorageCapacity": "1.27",
    "storage.k8s.io/v1beta1 StorageClass": "1.22",
    "storage.k8s.io/v1beta1 VolumeAttachment": "1.22",
}


def find_kind(api_version: str, kind: str) -> Kind | None:
    """Return the built-in `kind`, whichever releases serve it."""
    return _BY_TYPE.get((api_version, kind))


def find_resource(api_version: str, plural: str, release: KubernetesRelease) -> Kind | None:
    return _index_resources(release).get((api_version, plural))


def is_served(kind: Kind, release: KubernetesRelease) -> bool:
    """Return whether `release` serves the built-in `kind` by default."""
    return find_resource(kind.api_version, kind.plural, release) is not None


@cache
def _index_resources(release: KubernetesRelease) -> dict[tuple[str, str], Kind]:
    return {(entry.api_version, entry.plural): entry for entry in list_served_kinds(release)}


def find_preferred_kind(kind: str) -> Kind | None:
    """Return the preferred version of the built-in `kind`. For `Event`, that of the core group."""
    return _BY_NAME.get(kind)


def is_custom_api_version(api_version: str) -> bool:
    """Return whether the group of `api_version` is a domain name other than a built-in group."""
    group = api_version.rpartition("/")[0]
    return "." in group and group not in GROUPS


def find_removal(api_version: str, kind: str) -> Removal | None:
    """Return the release that removed `kind` from `api_version` and its successor, or None if there is none."""
    release = _REMOVED_IN.get(f"{api_version} {kind}") or _REMOVED_IN.get(api_version)
    if release is None:
        return None
    if kind == "PodSecurityPolicy":
        return Removal(release, successor="")
    group = api_version.rpartition("/")[0]
    successor = next(
        (entry for entry in KINDS if (entry.group, entry.kind) == (group, kind)), find_preferred_kind(kind)
    )
    return Removal(release, successor.api_version) if successor else None
