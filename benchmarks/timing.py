"""Times whole processes, optionally interleaved with those of a baseline installation of berth."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

BERTH = Path(sys.executable).with_name("berth")

_COMPILE_SCRIPT = "import berth, compileall; compileall.compile_dir(berth.__path__[0], quiet=2)"
# A child's peak memory starts at its parent's, so this small process spawns and measures the command.
_MEASURE_SCRIPT = """
import os, sys, time
start_time = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as report:
    print(os.waitstatus_to_exitcode(status), time.perf_counter() - start_time, usage.ru_maxrss, file=report)
"""


class Timing(NamedTuple):
    seconds: float
    peak_mib: float
    output: bytes
    baseline_seconds: float | None = None

    @property
    def result(self):
        return json.loads(self.output)


class ResultTable:
    """Prints a Markdown table row by row. If `baseline` is set, two extra columns compare the timings with it."""

    def __init__(self, *columns, baseline=None):
        self._has_baseline = baseline is not None
        columns += ("Baseline", "Time relative to baseline") * self._has_baseline
        print(f"| {' | '.join(columns)} |\n|---|" + "--:|" * (len(columns) - 1))

    def print_row(self, *cells, timings=()):
        if self._has_baseline:
            cells += (
                " / ".join(f"{timing.baseline_seconds:.2f} s" for timing in timings),
                " / ".join(f"{timing.seconds / timing.baseline_seconds:.2f}×" for timing in timings),
            )
        print(f"| {' | '.join(cells)} |", flush=True)


def create_parser(description, *, default_runs=None):
    """Return a benchmark's argument parser. With `default_runs`, it has the options that `time_process` reads."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    if default_runs is not None:
        parser.add_argument("--runs", type=int, default=default_runs, help="of each process; the median is reported")
        parser.add_argument(
            "--baseline",
            type=_parse_baseline,
            metavar="BERTH",
            help="also time this berth executable, in a virtual environment",
        )
    return parser


def time_process(options, program, *arguments, runs=None):
    """Return the median Timing of `program`, "berth" or "python", over `runs` or else `options.runs` runs.

    With `options.baseline`, runs alternate with the same program from that executable's directory.
    """
    directories = [BERTH.parent] + ([options.baseline.parent] if options.baseline else [])
    timings = [[] for _ in directories]
    for run_index in range(runs or options.runs):
        installations = list(zip(directories, timings, strict=True))
        for directory, installation_timings in reversed(installations) if run_index % 2 else installations:
            _compile_bytecode(directory / "python")
            installation_timings.append(_measure_process([directory / program, *arguments]))
    current, *baseline = map(statistics.median_low, timings)
    return current._replace(baseline_seconds=baseline[0].seconds) if baseline else current


def measure_scheduler_throughput(workload, options, command=()):
    """Return the result of reference/throughput.py for the scheduler `command`, by default kube-scheduler."""
    flags = [f"--{name}={getattr(options, name)}" for name in ("nodes", "pods", "seconds", "seed")]
    arguments = [sys.executable, "-m", "reference.throughput", workload, *flags, "--", *command]
    return json.loads(subprocess.run(arguments, check=True, stdout=subprocess.PIPE).stdout)


def _parse_baseline(text):
    path = Path(text).absolute()
    if not (path.name == "berth" and path.is_file() and path.with_name("python").is_file()):
        raise argparse.ArgumentTypeError(f"{text} is not the berth executable of a virtual environment")
    return path


@cache
def _compile_bytecode(python):
    """Compile berth as installing a wheel does. A checkout has no bytecode if PYTHONDONTWRITEBYTECODE is set."""
    subprocess.run([python, "-c", _COMPILE_SCRIPT], check=True)


def _measure_process(command):
    with tempfile.TemporaryFile() as output, tempfile.NamedTemporaryFile("r") as report:
        process = subprocess.run(
            [sys.executable, "-S", "-c", _MEASURE_SCRIPT, report.name, *command], stdout=output, stderr=subprocess.PIPE
        )
        status, seconds, max_rss = report.read().split()
        if int(status) not in (0, 1) or b"Traceback" in process.stderr:  # status 1 is a finding, not a failure
            sys.exit(process.stderr.decode())
        output.seek(0)
        return Timing(float(seconds), int(max_rss) / (2**20 if sys.platform == "darwin" else 2**10), output.read())
