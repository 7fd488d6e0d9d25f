"""`berth up`."""

import asyncio
import os
import shlex
import sys
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
lazy import webbrowser

import click
from msgspec.structs import replace

from berth.analysis.inputs import Inputs
from berth.api.types.nodes import Node
from berth.cli.options import add_input_options, require_single_value
from berth.cli.terminal import print_notes, progress
from berth.lab.credentials import LOOPBACK
from berth.lab.listeners import Addresses
from berth.lab.persistence.state_file import StateFile
from berth.lab.process import run_lab
from berth.lab.startup import start_engine
from berth.report.formatting import format_count

_STARTUP_MESSAGE = """\
The lab is up with {nodes_text}. In another terminal:

  {export}
  kubectl get nodes

Page: {addresses.page_url}
DNS:  dig @{host} -p {addresses.dns_port} kubernetes.default.svc.cluster.local

Ctrl-C stops it."""


@click.command("up", context_settings={"allow_interspersed_args": False})
@add_input_options
@click.option("--empty", is_flag=True, help="Start with no node, and add your own with kubectl.")
@click.option(
    "--state",
    "state_path",
    type=click.Path(path_type=Path),
    metavar="FILE",
    multiple=True,
    callback=require_single_value,
    help="Keep the cluster in FILE across runs.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="PORT",
    help="The API server's port; by default a free one.",
)
@click.option("--open", "open_page", is_flag=True, help="Open the lab's page in a browser.")
@click.argument("child_command", metavar="[-- COMMAND...]", nargs=-1)
def up_command(
    inputs: Inputs, empty: bool, state_path: Path | None, port: int, open_page: bool, child_command: tuple[str, ...]
) -> int:
    """Start a many-node lab cluster for kubectl.

    Its nodes are virtual: pods are scheduled, evicted and served, and no container runs. It listens on loopback only,
    and writes a kubeconfig of its own. A COMMAND runs with KUBECONFIG and BERTH_DNS set, and ends the lab with its
    exit status.

    \b
      berth up
      berth up --nodes count=100,zones=3 --open
      berth up -f app.yaml -- kubectl get pods -o wide
      berth up -- $SHELL
    """
    if empty and (inputs.cluster or inputs.nodes or inputs.live_objects is not None):
        raise click.UsageError("--empty cannot be combined with -c, --nodes or --live")
    with ExitStack() as stack:
        state_file = stack.enter_context(closing(StateFile(state_path))) if state_path else None
        engine, notes = start_engine(replace(inputs, allow_no_nodes=empty), state_file, progress)
        print_notes(notes)
        progress.clear()
        on_ready = partial(_announce_lab, len(engine.cluster.store.get_all(Node)), bool(child_command), open_page)
        return asyncio.run(run_lab(engine, port, child_command, on_ready))


def _announce_lab(node_count: int, has_command: bool, open_page: bool, addresses: Addresses) -> None:
    if not has_command:
        nodes_text, export = format_count(node_count, "virtual node"), _format_export_command(str(addresses.kubeconfig))
        print(
            _STARTUP_MESSAGE.format(nodes_text=nodes_text, export=export, addresses=addresses, host=LOOPBACK),
            flush=True,
        )
    elif sys.stderr.isatty():  # standard output belongs to the child command
        print_notes([f"the lab's page is {addresses.page_url}"])
    if open_page:
        asyncio.get_running_loop().run_in_executor(None, webbrowser.open, addresses.page_url)


def _format_export_command(kubeconfig: str) -> str:
    if os.name == "nt":  # for PowerShell
        return "$env:KUBECONFIG = '{}'".format(kubeconfig.replace("'", "''"))
    return f"export KUBECONFIG={shlex.quote(kubeconfig)}"
