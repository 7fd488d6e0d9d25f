"""Compare loading a JSON dump of realistic pods with a bare msgspec decode of the same fields.

python -m benchmarks.load [--pods 150000] [--nodes 5000] [--baseline BERTH]

With --baseline, `berth why -c DUMP` is also timed. No pod is pending, so that command only loads the cluster.
"""

import argparse
import gc
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from benchmarks.dumps import write_realistic_dump
from benchmarks.timing import ResultTable, create_parser, time_process
from berth.analysis.inputs import Inputs, read_inputs
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.manifests.loader import read_cluster


class ObjectList(msgspec.Struct):
    items: list[Pod | Node]


BARE_DECODE = "bare msgspec decode"
LOADERS = {
    BARE_DECODE: lambda path: msgspec.json.decode(path.read_bytes(), type=ObjectList),
    "berth: read the objects": lambda path: read_cluster([path]),
    "berth: read them and load the cluster": lambda path: read_inputs(Inputs(cluster=path)).build_cluster(),
}


def measure_loader(loader_name, path):
    """Print the CPU seconds and peak bytes of one loader. Return its result, so that deallocation is not timed."""
    gc.disable()  # as the commands do
    start_time = time.process_time()
    result = LOADERS[loader_name](path)
    seconds = time.process_time() - start_time
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps([seconds, peak_bytes]), flush=True)
    return result


def measure_in_subprocess(loader_name, path):
    command = [sys.executable, "-m", "benchmarks.load", "--measure", loader_name, path]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main():
    parser = create_parser(__doc__, default_runs=3)
    parser.add_argument("--pods", type=int, default=150_000)
    parser.add_argument("--nodes", type=int, default=5_000)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure_loader(options.measure[0], Path(options.measure[1]))
        return
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "dump.json")
        write_realistic_dump(path, options.pods, options.nodes)
        print(f"{options.pods:,} pods on {options.nodes:,} nodes: {path.stat().st_size / 2**20:,.0f} MiB of JSON\n")
        results = {
            name: statistics.median_low(measure_in_subprocess(name, path) for _ in range(options.runs))
            for name in LOADERS
        }
        table = ResultTable("", "CPU seconds", "Times the bare decode", "Peak memory")
        for name, (seconds, peak_bytes) in results.items():
            table.print_row(
                name, f"{seconds:.2f}", f"{seconds / results[BARE_DECODE][0]:.2f}", f"{peak_bytes / 2**20:,.0f} MiB"
            )
        if options.baseline:
            print()
            table = ResultTable("Process", "Time", baseline=options.baseline)
            timing = time_process(options, "berth", "why", "-c", path, "-o", "json")
            table.print_row("`why -c DUMP`", f"{timing.seconds:.2f} s", timings=[timing])


if __name__ == "__main__":
    main()
