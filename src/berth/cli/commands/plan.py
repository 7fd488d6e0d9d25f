"""`berth plan`."""

import click

from berth.analysis.inputs import Inputs
from berth.analysis.plan.simulation import run_plan
from berth.analysis.plan.ties import MAX_RUNS
from berth.cli.options import add_input_options, add_output_options, require_input, require_single_value
from berth.cli.terminal import print_result, progress


@click.command("plan")
@add_input_options
@click.option(
    "--runs",
    type=click.IntRange(0, MAX_RUNS),
    metavar="N",
    multiple=True,
    callback=require_single_value,
    help="Replay N times with random ties and arrival order; all must succeed. 0 disables the automatic replay.",
)
@add_output_options
def plan_command(inputs: Inputs, runs: int | None, output_format: str, show_all: bool) -> int:
    """Simulate `kubectl apply` until the cluster reaches a steady state.

    Shows where each workload's pods land, which stay Pending and why, which are preempted, and which rollouts get
    stuck. Nothing real is changed.

    \b
      berth plan -f app.yaml
      berth plan -f app.yaml --nodes count=3,cpu=2,memory=8Gi
      helm template ./chart | berth plan --live -f -
    """
    require_input(inputs)
    return print_result(run_plan(inputs, progress, runs), output_format, show_all)
