"""Compare `berth run` with kube-scheduler on a real API server, one after the other on each workload.

    python -m benchmarks.live [WORKLOAD...] [--nodes 5000] [--pods 10000] [--seconds 110]

Each scheduler gets a new control plane from reference/throughput.py. The API CPU time is that of kube-apiserver and
etcd from the scheduler's start, so it includes the initial lists.
"""

from benchmarks.timing import BERTH, ResultTable, create_parser, measure_scheduler_throughput
from reference.workloads import WORKLOADS

BERTH_RUN_COMMAND = [BERTH, "run", "--scheduler-name", "default-scheduler"]
COLUMNS = (
    "Workload",
    "kube-scheduler, pods/s",
    "berth, pods/s",
    "Ratio",
    "Bound",
    "Events",
    "First binding, s",
    "Peak MiB",
    "API CPU, ms a pod",
    "Own CPU, ms a pod",
)


def format_cells(result):
    cpu_per_pod = (f"{1000 * result[key] / result['bound']:.2f}" for key in ("api_cpu_s", "scheduler_cpu_s"))
    counts = (f"{result[key]:,}" for key in ("bound", "events"))
    return [*counts, f"{result['first_binding_s']:.1f}", str(result["scheduler_peak_mib"]), *cpu_per_pod]


def main():
    parser = create_parser(__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", choices=WORKLOADS, help=", ".join(WORKLOADS))
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=10000)
    parser.add_argument("--seconds", type=int, default=110, help="each scheduler's time limit")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--extra", action="append", default=[], help="an option for berth run: --extra=--in-flight=32")
    options = parser.parse_args()
    print("A pair is kube-scheduler's figure, then berth's.\n")
    table = ResultTable(*COLUMNS)
    for workload in options.workloads or WORKLOADS:
        upstream_result = measure_scheduler_throughput(workload, options)
        berth_result = measure_scheduler_throughput(workload, options, [*BERTH_RUN_COMMAND, *options.extra])
        upstream_rate, berth_rate = upstream_result["pods_per_s"], berth_result["pods_per_s"]
        pairs = map(" / ".join, zip(format_cells(upstream_result), format_cells(berth_result), strict=True))
        table.print_row(
            workload, f"{upstream_rate:,.0f}", f"{berth_rate:,.0f}", f"{berth_rate / upstream_rate:.2f}×", *pairs
        )


if __name__ == "__main__":
    main()
