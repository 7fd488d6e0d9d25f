"""Time `berth drill`: a sweep of every node, and a zone failure under hard zone spreads.

python -m benchmarks.drill [--nodes 1000] [--pods 30000] [--seed 0] [--zone-nodes 480] [--baseline BERTH]

The sweep is compared with one `berth plan` that places the same pods, and should cost at most ten plans.
The zone failure is timed at --zone-nodes and at a tenth of that, so linear growth is 10×.
"""

import tempfile
from pathlib import Path

from benchmarks.builders import build_disruption_budget, build_manifest, build_service, write_list
from benchmarks.dumps import generate_spread_cluster
from benchmarks.timing import ResultTable, create_parser, time_process
from reference.workloads import ZONE, generate_objects


def convert_to_deployments(objects):
    """Yield the nodes of `objects`, and each ReplicaSet as a Deployment with a probe, a Service and a PDB."""
    for obj in objects:
        if obj["kind"] == "Node":
            yield obj
        elif obj["kind"] == "ReplicaSet":
            name, spec = obj["metadata"]["name"], obj["spec"]
            probe = {"tcpSocket": {"port": 8080}, "initialDelaySeconds": 5}
            spec["template"]["spec"]["containers"][0]["readinessProbe"] = probe
            yield build_manifest("apps/v1", "Deployment", name, spec=spec)
            yield build_service(name, targetPort=8080)
            yield build_disruption_budget(name)


def benchmark_node_sweep(options, path):
    generator_arguments = options.nodes, options.pods, options.seed
    inputs = {
        "`basic`": generate_objects("basic", *generator_arguments),
        "`mixed`": generate_objects("mixed", *generator_arguments),
        "`mixed` as Deployments with Services and budgets": convert_to_deployments(
            generate_objects("mixed", *generator_arguments)
        ),
    }
    columns = "Input", "Pods placed", "`plan`", "Scenarios", "Pods evicted", "`drill --each node`", "Ratio"
    table = ResultTable(*columns, baseline=options.baseline)
    for name, objects in inputs.items():
        write_list(path, objects)
        plan = time_process(options, "berth", "plan", "-c", path, "-o", "json")
        drill = time_process(options, "berth", "drill", "-c", path, "--each", "node", "-o", "json")
        scenarios = drill.result["scenarios"]
        table.print_row(
            name,
            f"{len(plan.result['placements']):,}",
            f"{plan.seconds:.2f} s",
            f"{len(scenarios):,}",
            f"{sum(len(scenario['evictions']) for scenario in scenarios):,}",
            f"{drill.seconds:.2f} s",
            f"{drill.seconds / plan.seconds:.1f}×",
            timings=[plan, drill],
        )


def benchmark_zone_failure(options, path):
    table = ResultTable(
        "Nodes", "Pods evicted", "Pods left Pending", "`drill --fail` a zone", "Ratio", baseline=options.baseline
    )
    timings = []
    for node_count in (options.zone_nodes // 10, options.zone_nodes):
        write_list(path, generate_spread_cluster(node_count))
        drill = time_process(options, "berth", "drill", "-c", path, "--fail", f"{ZONE}=zone-a", "-o", "json")
        timings.append(drill)
        (scenario,) = drill.result["scenarios"]
        counts = (f"{count:,}" for count in (node_count, len(scenario["evictions"]), len(scenario["pending"])))
        table.print_row(
            *counts, f"{drill.seconds:.2f} s", f"{drill.seconds / timings[0].seconds:.1f}×", timings=[drill]
        )


def main():
    parser = create_parser(__doc__, default_runs=1)
    parser.add_argument("--nodes", type=int, default=1000, help="for the sweep; 0 skips it")
    parser.add_argument("--pods", type=int, default=30000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--zone-nodes", type=int, default=480, help="for the zone failure; 0 skips it")
    options = parser.parse_args()
    if options.zone_nodes and (options.zone_nodes % 30 or options.zone_nodes < 60):
        parser.error("--zone-nodes must be 0, or a multiple of 30 that is at least 60")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "cluster.json")
        if options.nodes:
            benchmark_node_sweep(options, path)
            print()
        if options.zone_nodes:
            benchmark_zone_failure(options, path)


if __name__ == "__main__":
    main()
