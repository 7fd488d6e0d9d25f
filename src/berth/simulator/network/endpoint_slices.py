"""Distributes endpoints over EndpointSlices, and converts between EndpointSlices and Endpoints."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from msgspec import Struct
from msgspec.structs import replace

from berth.api.types.network import (
    Endpoint,
    EndpointAddress,
    EndpointConditions,
    Endpoints,
    EndpointSlice,
    EndpointSubset,
)
from berth.simulator.kubelet.pod_ips import get_ip_family
from berth.simulator.network.backends import Ports

MAX_ENDPOINTS_PER_SLICE, MAX_ENDPOINTS_ADDRESSES = 100, 1000
type SliceSignature = tuple[str, Ports]  # the address family and ports that a slice's endpoints share


class SliceDraft(Struct):
    """The desired content of a slice. `old` is its stored value, or None for a new slice."""

    old: EndpointSlice | None
    signature: SliceSignature
    members: dict[str, Endpoint]  # by pod name


class SliceReconciler:
    """Computes the changes to one Service's slices. Only the affected slices get a draft."""

    def __init__(self, slices: dict[str, EndpointSlice]) -> None:
        self._unchanged = slices.copy()
        self._drafts: dict[str, SliceDraft] = {}
        self._new_endpoints: dict[SliceSignature, dict[str, Endpoint]] = {}

    def set_endpoint(
        self, slice_key: str | None, pod_name: str, signature: SliceSignature, endpoint: Endpoint | None
    ) -> None:
        """Set the endpoint of `pod_name`, or remove it if `endpoint` is None. `slice_key` is its current slice."""
        if slice_key is not None and (slice_key in self._drafts or slice_key in self._unchanged):
            draft = self.get_draft(slice_key)
            if endpoint is not None and draft.signature == signature and pod_name in draft.members:
                draft.members[pod_name] = endpoint
                return
            draft.members.pop(pod_name, None)
        if endpoint is not None:
            self._new_endpoints.setdefault(signature, {})[pod_name] = endpoint

    def get_draft(self, key: str) -> SliceDraft:
        if key not in self._drafts:
            old = self._unchanged.pop(key)
            members = {endpoint.target_ref.name: endpoint for endpoint in old.endpoints or () if endpoint.target_ref}
            self._drafts[key] = SliceDraft(old, get_slice_signature(old), members)
        return self._drafts[key]

    def compute_changes(self, families: Iterable[str]) -> tuple[list[SliceDraft], list[EndpointSlice]]:
        """Return the slices to write and those to delete. Each of `families` keeps a slice, even if it is empty."""
        drafts = [
            draft
            for signature, new_endpoints in self._new_endpoints.items()
            for draft in self._distribute_endpoints(signature, new_endpoints)
        ]
        drafts += [draft for draft in self._drafts.values() if draft.members]
        empty_drafts = [draft for draft in self._drafts.values() if not draft.members]
        for family in families:
            if not any(draft.signature[0] == family for draft in drafts) and not any(
                unchanged.address_type == family for unchanged in self._unchanged.values()
            ):
                drafts.append(SliceDraft(None, (family, ()), {}))
        for draft in drafts:
            if draft.old is None and (
                reusable_draft := next(
                    (empty_draft for empty_draft in empty_drafts if empty_draft.signature[0] == draft.signature[0]),
                    None,
                )
            ):
                draft.old = reusable_draft.old
                empty_drafts.remove(reusable_draft)
        return drafts, [draft.old for draft in empty_drafts if draft.old is not None]

    def _distribute_endpoints(
        self, signature: SliceSignature, new_endpoints: dict[str, Endpoint]
    ) -> Iterator[SliceDraft]:
        """Add `new_endpoints` to the slices with free capacity, and yield new slices for the remainder."""
        remaining_endpoints, remaining_count = iter(new_endpoints.items()), len(new_endpoints)
        non_full_keys = [
            key
            for key, unchanged in self._unchanged.items()
            if len(unchanged.endpoints or ()) < MAX_ENDPOINTS_PER_SLICE
        ]
        for key in (*self._drafts, *sorted(non_full_keys)):
            if remaining_count > 0 and (
                (draft := self.get_draft(key)).signature == signature
                or (not draft.members and draft.signature[0] == signature[0])
            ):
                free_count = max(MAX_ENDPOINTS_PER_SLICE - len(draft.members), 0)
                draft.signature = signature
                draft.members.update(islice(remaining_endpoints, free_count))
                remaining_count -= free_count
        while members := dict(islice(remaining_endpoints, MAX_ENDPOINTS_PER_SLICE)):
            yield SliceDraft(None, signature, members)


def get_slice_signature(endpoint_slice: EndpointSlice) -> SliceSignature:
    return endpoint_slice.address_type, endpoint_slice.ports or ()


def convert_to_subset(endpoint_slice: EndpointSlice, *, all_ready: bool) -> EndpointSubset:
    """Return `endpoint_slice` as an Endpoints subset, which omits terminating pods unless `all_ready` is true."""
    ready, unready = [], []
    for endpoint in endpoint_slice.endpoints or ():
        address = EndpointAddress(
            endpoint.addresses[0], endpoint.hostname or "", endpoint.node_name, endpoint.target_ref
        )
        if all_ready or endpoint.conditions.ready:
            ready.append(address)
        elif not endpoint.conditions.terminating:
            unready.append(address)
    ports = tuple(replace(port, name=port.name or None) for port in endpoint_slice.ports or ())
    return EndpointSubset(tuple(ready), tuple(unready), ports)


def merge_subsets(subsets: Iterable[EndpointSubset]) -> tuple[tuple[EndpointSubset, ...], bool]:
    """Return one subset for each set of ports, and whether addresses were truncated. Ready addresses have priority."""
    subsets_by_ports: dict[Ports, list[EndpointSubset]] = {}
    ready_count = total_count = 0
    for subset in subsets:
        if size := len(subset.addresses) + len(subset.not_ready_addresses):
            subsets_by_ports.setdefault(subset.ports, []).append(subset)
            ready_count, total_count = ready_count + len(subset.addresses), total_count + size
    ready_capacity, unready_capacity = MAX_ENDPOINTS_ADDRESSES, max(MAX_ENDPOINTS_ADDRESSES - ready_count, 0)
    merged = []
    for ports, parts in subsets_by_ports.items():
        ready = tuple(islice(chain.from_iterable(part.addresses for part in parts), ready_capacity))
        unready = tuple(islice(chain.from_iterable(part.not_ready_addresses for part in parts), unready_capacity))
        ready_capacity, unready_capacity = ready_capacity - len(ready), unready_capacity - len(unready)
        if ready or unready:
            merged.append(EndpointSubset(ready, unready, ports))
    return tuple(merged), total_count > MAX_ENDPOINTS_ADDRESSES


def mirror_endpoints(endpoints: Endpoints) -> dict[SliceSignature, dict[str, Endpoint]]:
    """Return the addresses of the hand-written `endpoints` as slice endpoints, by signature and IP."""
    endpoints_by_signature: dict[SliceSignature, dict[str, Endpoint]] = {}
    for subset in endpoints.subsets:
        ports = tuple(replace(port, name=port.name or "") for port in subset.ports)
        addresses = [(address, True) for address in subset.addresses] + [
            (address, False) for address in subset.not_ready_addresses
        ]
        for address, ready in addresses[:MAX_ENDPOINTS_ADDRESSES]:
            conditions = EndpointConditions(ready)
            endpoint = Endpoint(
                (address.ip,), conditions, address.hostname or None, address.node_name, None, address.target_ref
            )
            endpoints_by_signature.setdefault((get_ip_family(address.ip), ports), {}).setdefault(address.ip, endpoint)
    return endpoints_by_signature
