"""`berth fit`."""

import click

from berth.analysis.fit.capacity import FAILURE_DOMAINS, run_fit
from berth.analysis.inputs import Inputs
from berth.cli.options import add_input_options, add_output_options, require_input, require_single_value
from berth.cli.terminal import print_result, progress


@click.command("fit")
@add_input_options
@click.option(
    "--add",
    metavar="SPEC",
    multiple=True,
    help="Find the minimum number of such nodes to add; SPEC is as for --nodes. Repeatable.",
)
@click.option(
    "--survive",
    type=click.Choice(FAILURE_DOMAINS),
    multiple=True,
    callback=require_single_value,
    help="With --add: also tolerate the failure of any one node or zone.",
)
@add_output_options
def fit_command(inputs: Inputs, add: tuple[str, ...], survive: str | None, output_format: str, show_all: bool) -> int:
    """Count how many replicas of each workload fit, or how many nodes to add.

    The numbers are what the scheduler's own choices reach, not an ideal packing. Each workload is scaled up in turn,
    beside the others as they are written. The exit status is 1 if pods are not evaluated, if fewer replicas fit than
    are requested, or, with --add, if no number of nodes helps.

    \b
      berth fit --live -f app.yaml
      berth fit --live -f app.yaml --add cpu=8,memory=32Gi
      berth fit -f app.yaml --add cpu=8,zones=3 --survive zone
    """
    require_input(inputs)
    return print_result(run_fit(inputs, add, survive, progress), output_format, show_all)
