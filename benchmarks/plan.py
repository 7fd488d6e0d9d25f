"""Compare the whole `berth plan -c FILE -o json` process with the real kube-scheduler, on each workload.

python -m benchmarks.plan [WORKLOAD...] [--nodes 5000] [--pods 10000] [--seed 0] [--seconds 45] [--baseline BERTH]
"""

import tempfile
from pathlib import Path

from benchmarks.builders import write_list
from benchmarks.timing import ResultTable, create_parser, measure_scheduler_throughput, time_process
from reference.workloads import DEVICE_WORKLOADS, WORKLOADS, add_size_options, generate_objects, with_default_size


def main():
    parser = create_parser(__doc__, default_runs=5)
    names = [*WORKLOADS, *DEVICE_WORKLOADS]
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", choices=names, help=", ".join(names))
    add_size_options(parser)
    parser.add_argument("--seconds", type=int, default=45, help="kube-scheduler's time limit; 0 skips kube-scheduler")
    options = parser.parse_args()
    columns = "Workload", "kube-scheduler, pods/s", "`berth plan`, seconds", "pods/s", "Ratio", "Peak memory"
    table = ResultTable(*columns, baseline=options.baseline)
    with tempfile.TemporaryDirectory() as directory:
        for workload in options.workloads or names:
            sized_options = with_default_size(options, workload)
            objects = generate_objects(workload, sized_options.nodes, sized_options.pods, options.seed)
            path = write_list(Path(directory, "cluster.json"), objects)
            plan = time_process(options, "berth", "plan", "-c", path, "-o", "json")
            rate = len(plan.result["placements"]) / plan.seconds
            is_compared = options.seconds and rate  # an impossible request has no rate
            upstream_rate = measure_scheduler_throughput(workload, sized_options)["pods_per_s"] if is_compared else None
            table.print_row(
                workload,
                f"{upstream_rate:.0f}" if upstream_rate else "",
                f"{plan.seconds:.2f}",
                f"{rate:,.0f}",
                f"{rate / upstream_rate:.0f}×" if upstream_rate else "",
                f"{plan.peak_mib:.0f} MiB",
                timings=[plan],
            )


if __name__ == "__main__":
    main()
