"""The `berth` command: argument parsing and output only. Each subcommand is a module in `commands`."""

import gc
import os
import sys
from typing import NoReturn

lazy from berth.cli.group import EXIT_INTERNAL_ERROR, run_cli


def main() -> NoReturn:
    # berth does no linear algebra, and starting one OpenBLAS thread per core dominates NumPy's import time.
    # Both settings must precede the lazy import of `run_cli`.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()  # long-running commands enable it again
    try:
        status = run_cli(sys.argv[1:])
    except Exception:  # Python would exit with status 1, which means a finding
        sys.excepthook(*sys.exc_info())
        sys.exit(EXIT_INTERNAL_ERROR)
    if gc.isenabled():
        sys.exit(status)
    os._exit(status)  # the output is flushed, and deallocating a large cluster is slow
