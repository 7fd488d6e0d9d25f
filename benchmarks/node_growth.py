"""Measure the cost of adding nodes one at a time, with one more replica of a zone-spread Deployment after each.

python -m benchmarks.node_growth [--nodes 1000] [--runs 5]

It times --nodes and a tenth of that, in this process. A ratio near 10 is linear; near 100 is quadratic.
"""

import gc
import time
from statistics import median

from msgspec.structs import replace

from benchmarks.builders import build_pod_spec, build_workload, build_zone_spread
from benchmarks.timing import ResultTable, create_parser
from berth.api.releases import LATEST_RELEASE
from berth.api.types.pods import Pod
from berth.api.types.workloads import Deployment
from berth.manifests.loader import read_manifests
from berth.manifests.node_spec import make_nodes, parse_node_group
from berth.simulator.apiserver.operations import create_object, update_object
from berth.simulator.cluster import Settings
from berth.simulator.kubectl.apply import apply_manifests
from berth.simulator.loading.loader import load_cluster


def measure_cpu_seconds(node_count):
    """Return the CPU seconds to add `node_count` nodes to an empty cluster, and to place one pod after each."""
    nodes = make_nodes([parse_node_group(f"count={node_count},zones=3")])
    cluster = load_cluster([], Settings(release=LATEST_RELEASE))
    apply_manifests(
        cluster, read_manifests([build_workload("web", build_pod_spec(**build_zone_spread("web")), replicas=0)])
    )
    cluster.run_until_idle()
    gc.collect()
    start_time = time.process_time()
    for replica_count, node in enumerate(nodes, 1):
        create_object(cluster, node)
        deployment = cluster.store.get(Deployment, "default/web")
        update_object(cluster, replace(deployment, spec=replace(deployment.spec, replicas=replica_count)))
        cluster.run_until_idle()
    seconds = time.process_time() - start_time
    bound_count = sum(bool(pod.node) for pod in cluster.store.get_all(Pod).values())
    if bound_count != node_count:
        raise SystemExit(f"expected {node_count} bound pods, but found {bound_count}")
    return seconds


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=5, help="of each size; the median is reported")
    options = parser.parse_args()
    gc.disable()  # as the commands do
    measure_cpu_seconds(3)  # triggers the lazy imports
    node_counts = options.nodes // 10, options.nodes
    runs = [list(map(measure_cpu_seconds, node_counts)) for _ in range(options.runs)]
    small_seconds, large_seconds = map(median, zip(*runs, strict=True))
    table = ResultTable(*(f"cpu s for {count:,} nodes" for count in node_counts), "Ratio")
    table.print_row(f"{small_seconds:.3f}", f"{large_seconds:.3f}", f"{large_seconds / small_seconds:.1f}×")


if __name__ == "__main__":
    main()
