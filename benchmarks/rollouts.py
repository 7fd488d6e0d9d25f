"""Measure how the cost of simulating an update grows with its size. A ratio near 4 is linear; near 16 is quadratic.

python -m benchmarks.rollouts [--size 5000] [--baseline BERTH] [SHAPE...]

With --baseline, the same update is also timed at full size as `berth plan -c OLD -f NEW`.
"""

import gc
import tempfile
import time
from pathlib import Path

from benchmarks.builders import build_claim_templates, build_manifest, build_workload, write_list
from benchmarks.timing import ResultTable, create_parser, time_process
from berth.analysis.workload_diagnosis import find_stuck_workloads
from berth.api.releases import LATEST_RELEASE
from berth.manifests.loader import read_manifests
from berth.manifests.node_spec import make_nodes, parse_node_group
from berth.simulator.cluster import Settings
from berth.simulator.kubectl.apply import apply_manifests
from berth.simulator.loading.loader import load_cluster

IMAGES = ("app:1", "app:2")
ONE_AT_A_TIME = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
QUOTA = build_manifest("v1", "ResourceQuota", "pods", spec={"hard": {"pods": "1M"}})


def build_app(kind, image, name="app", restart_policy="Always", **fields):
    probe = {"tcpSocket": {"port": 80}, "initialDelaySeconds": 5}
    pod_spec = {
        "containers": [{"name": "main", "image": image, "readinessProbe": probe}],
        "restartPolicy": restart_policy,
    }
    return build_workload(name, pod_spec, kind, **fields)


# By shape: the nodes per unit of size, and a function that returns the manifests of one version.
SHAPES = {
    "rollout": (0.2, lambda size, image: [build_app("Deployment", image, replicas=size)]),
    "surge-1": (0.2, lambda size, image: [build_app("Deployment", image, replicas=size, strategy=ONE_AT_A_TIME)]),
    "quota": (0.2, lambda size, image: [QUOTA, build_app("Deployment", image, replicas=size, strategy=ONE_AT_A_TIME)]),
    "many": (
        0.2,
        lambda size, image: [build_app("Deployment", image, f"app-{index}", replicas=5) for index in range(size // 5)],
    ),
    "stateful": (
        0.2,
        lambda size, image: [
            build_app("StatefulSet", image, replicas=size, volumeClaimTemplates=build_claim_templates())
        ],
    ),
    "daemon": (1, lambda size, image: [build_app("DaemonSet", image)]),
    "50-daemons": (1, lambda size, image: [build_app("DaemonSet", IMAGES[0], f"app-{index}") for index in range(50)]),
    "job": (
        0.2,
        lambda size, image: [
            build_app("Job", image, image.replace(":", ""), "Never", completions=size, completionMode="Indexed")
        ],
    ),
}


def build_inputs(shape, size):
    """Return the --nodes value, and the manifests of the old and the new version."""
    nodes_per_unit, build_manifests = SHAPES[shape]
    return f"count={int(size * nodes_per_unit)},zones=3", [build_manifests(size, image) for image in IMAGES]


def measure_cpu_seconds(shape, size):
    """Return the CPU seconds to create the workload and then update it, in this process."""
    node_spec, versions = build_inputs(shape, size)
    cluster = load_cluster(make_nodes([parse_node_group(node_spec)]), Settings(release=LATEST_RELEASE))
    versions = list(map(read_manifests, versions))
    start_time = time.process_time()
    for manifests in versions:
        apply_manifests(cluster, manifests)
        cluster.run_until_idle()
    if stuck_workloads := find_stuck_workloads(cluster):
        raise SystemExit(f"{shape} did not finish: {stuck_workloads[0].reason}")
    return time.process_time() - start_time


def time_plan(options, shape):
    node_spec, (old_manifests, new_manifests) = build_inputs(shape, options.size)
    with tempfile.TemporaryDirectory() as directory:
        old_path = write_list(Path(directory, "old.json"), old_manifests)
        new_path = write_list(Path(directory, "new.json"), new_manifests)
        return time_process(
            options, "berth", "plan", "--nodes", node_spec, "-c", old_path, "-f", new_path, "-o", "json"
        )


def main():
    parser = create_parser(__doc__, default_runs=1)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", choices=SHAPES, help=", ".join(SHAPES))
    parser.add_argument("--size", type=int, default=5000, help="replicas, or nodes for DaemonSets")
    options = parser.parse_args()
    gc.disable()
    measure_cpu_seconds("stateful", 5)  # loads the schema
    sizes = options.size // 4, options.size
    columns = ["Shape", *(f"cpu s at {size:,}" for size in sizes), "Ratio", *["`berth plan`"] * bool(options.baseline)]
    table = ResultTable(*columns, baseline=options.baseline)
    for shape in options.shapes or SHAPES:
        small_seconds, large_seconds = (measure_cpu_seconds(shape, size) for size in sizes)
        gc.collect()
        cells = f"{small_seconds:.2f}", f"{large_seconds:.2f}", f"{large_seconds / small_seconds:.1f}"
        timings = [time_plan(options, shape)] if options.baseline else []
        table.print_row(shape, *cells, *(f"{timing.seconds:.2f} s" for timing in timings), timings=timings)


if __name__ == "__main__":
    main()
