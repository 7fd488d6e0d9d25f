"""Time every analysis, output format and the Python API, on the default cluster and on a large one.

python -m benchmarks.commands [--nodes 5000] [--pods 150000] [--baseline BERTH]
"""

import tempfile
from pathlib import Path

from benchmarks.builders import build_pod_spec, build_service, build_workload, write_list
from benchmarks.dumps import write_realistic_dump
from benchmarks.timing import ResultTable, create_parser, time_process

MIN_STARTUP_RUNS = 5  # for processes that take a fraction of a second
API_SCRIPT = "import berth, sys; berth.plan(files=sys.argv[2], cluster=sys.argv[4:])"
COMMANDS = {
    "`plan`": ["berth", "plan"],
    **{
        f"`plan -o {output_format}`": ["berth", "plan", "-o", output_format]
        for output_format in ("json", "markdown", "html")
    },
    "`why POD`": ["berth", "why", "web"],
    "`drill --fail` a zone": ["berth", "drill", "--fail", "topology.kubernetes.io/zone=zone-a"],
    "`fit`": ["berth", "fit"],
    "`resolve`": ["berth", "resolve", "web"],
    "`berth.plan()`": ["python", "-c", API_SCRIPT],
}


def main():
    parser = create_parser(__doc__, default_runs=1)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=150_000)
    options = parser.parse_args()
    startup_runs = max(options.runs, MIN_STARTUP_RUNS)
    numpy_seconds = time_process(options, "python", "-c", "import numpy", runs=2 * startup_runs - 1).seconds
    columns = "the default cluster", f"over `import numpy` ({numpy_seconds:.2f} s)", f"{options.pods:,} pods"
    table = ResultTable("Ten pods on", *columns, baseline=options.baseline)
    with tempfile.TemporaryDirectory() as directory:
        app = [build_workload("web", build_pod_spec("2"), replicas=10), build_service("web")]
        app_path, dump_path = write_list(Path(directory, "app.json"), app), Path(directory, "dump.json")
        write_realistic_dump(dump_path, options.pods, options.nodes)
        for name, command in COMMANDS.items():
            small = time_process(options, *command, "-f", app_path, runs=startup_runs)
            large = time_process(options, *command, "-f", app_path, "-c", dump_path)
            cells = f"{small.seconds:.2f} s", f"{small.seconds / numpy_seconds:.1f}×", f"{large.seconds:.1f} s"
            table.print_row(name, *cells, timings=[small, large])


if __name__ == "__main__":
    main()
