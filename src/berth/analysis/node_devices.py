"""The ResourceSlices that are local to a node, and copies of them for a new node like it."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from berth.api.codec import from_document, to_document
from berth.api.meta.objects import Json, Object
from berth.api.patch.patches import apply_merge_patch
from berth.api.types.devices import ResourceSlice
from berth.simulator.cluster import Cluster


def group_slices_by_node(cluster: Cluster) -> dict[str, list[ResourceSlice]]:
    """Return the slices that have a `nodeName`, without those of an outdated pool generation."""
    slices = [item for _, item in sorted(cluster.store.get_all(ResourceSlice).items()) if item.spec.node_name]
    generations: dict[tuple[str, str], int] = {}
    for spec in (item.spec for item in slices):
        pool = spec.driver, spec.pool.name
        generations[pool] = max(generations.get(pool, spec.pool.generation), spec.pool.generation)
    slices_by_node = defaultdict(list)
    for item in slices:
        if item.spec.pool.generation == generations[item.spec.driver, item.spec.pool.name]:
            slices_by_node[item.spec.node_name].append(item)
    return dict(slices_by_node)


def count_devices(slices: Iterable[ResourceSlice]) -> Counter[str]:
    """Return the number of devices by driver."""
    return Counter(item.spec.driver for item in slices for _ in item.spec.devices)


def build_slice_patches(slices: list[ResourceSlice], node_name: str) -> list[tuple[ResourceSlice, Json]]:
    """Pair each of `slices` with the merge patch that turns it into a new slice, in a new pool, of `node_name`."""
    pools = list(dict.fromkeys((item.spec.driver, item.spec.pool.name) for item in slices))
    patches = []
    for index, item in enumerate(slices):
        metadata = dict.fromkeys(("generateName", "ownerReferences", "resourceVersion", "uid"))
        pool_index = pools.index((item.spec.driver, item.spec.pool.name))
        is_node_pool = item.spec.pool.name == item.spec.node_name
        spec = {"nodeName": node_name, "pool": {"name": node_name if is_node_pool else f"{node_name}/{pool_index}"}}
        patches.append((item, {"metadata": metadata | {"name": f"{node_name}-slice-{index}"}, "spec": spec}))
    return patches


def copy_slices(slices: list[ResourceSlice], node_name: str) -> list[Object]:
    patches = build_slice_patches(slices, node_name)
    return [from_document(apply_merge_patch(to_document(item), patch)) for item, patch in patches]
