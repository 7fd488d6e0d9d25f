"""Compare `berth why POD` with loading the same dump, and `berth fit` with a plan of as many replicas.

python -m benchmarks.answers [--pods 150000] [--nodes 5000] [--cpu 4] [--baseline BERTH]

Loading is timed as `berth why -c DUMP` with no pending pod.
"""

import tempfile
from pathlib import Path

from benchmarks.builders import build_pod, build_pod_spec, build_workload, write_list
from benchmarks.dumps import write_realistic_dump
from benchmarks.timing import ResultTable, create_parser, time_process

PENDING_PODS = [build_pod("too-large", "31"), build_pod("misspelt", "1", nodeSelector={"kubernetes.io/os": "linxu"})]


def main():
    parser = create_parser(__doc__, default_runs=3)
    parser.add_argument("--pods", type=int, default=150_000)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--cpu", default="4", help="the request of each replica; a node has 32")
    options = parser.parse_args()
    table = ResultTable("Process", "Seconds", "Comparison", baseline=options.baseline)
    with tempfile.TemporaryDirectory() as directory:
        dump_path, app_path = Path(directory, "dump.json"), Path(directory, "app.json")
        write_realistic_dump(dump_path, options.pods, options.nodes)

        def time_on_dump(*arguments):
            return time_process(options, "berth", *arguments, "-c", dump_path, "-o", "json")

        load = time_on_dump("why")
        table.print_row("load the dump", f"{load.seconds:.2f}", "", timings=[load])
        pending_path = write_list(Path(directory, "pending.json"), PENDING_PODS)
        for pod in PENDING_PODS:
            name = pod["metadata"]["name"]
            why = time_on_dump("why", name, "-c", pending_path)
            label = f"`why {name}`, {len(why.result['pods'][0]['fixes'])} fixes"
            table.print_row(label, f"{why.seconds:.2f}", f"{why.seconds / load.seconds:.2f}× loading", timings=[why])
        pod_spec = build_pod_spec(options.cpu)
        fit = time_on_dump("fit", "-f", write_list(app_path, [build_workload("new", pod_spec, replicas=1)]))
        max_replicas = fit.result["workloads"][0]["max_replicas"]
        plan = time_on_dump(
            "plan", "-f", write_list(app_path, [build_workload("new", pod_spec, replicas=max_replicas)])
        )
    fit_micros, plan_micros = ((timing.seconds - load.seconds) / max_replicas * 1e6 for timing in (fit, plan))
    comparison = f"{plan_micros:.0f} µs a replica beyond loading"
    table.print_row(f"`plan` of {max_replicas:,} replicas", f"{plan.seconds:.2f}", comparison, timings=[plan])
    comparison = f"{fit_micros:.0f} µs, {fit_micros / plan_micros:.2f}× `plan`'s"
    table.print_row(f"`fit`, which finds {max_replicas:,}", f"{fit.seconds:.2f}", comparison, timings=[fit])


if __name__ == "__main__":
    main()
