"""`berth why`."""

import click

from berth.analysis.inputs import Inputs
from berth.analysis.why.explanation import run_why
from berth.cli.options import add_input_options, add_output_options, require_input
from berth.cli.terminal import print_result, progress

_MAX_REPORTED_SIGNATURES = 20  # groups of equivalent pods, in every format but JSON


@click.command("why")
@click.argument("pod", required=False, metavar="[[NAMESPACE/]POD]")
@add_input_options
@add_output_options
def why_command(pod: str | None, inputs: Inputs, output_format: str, show_all: bool) -> int:
    """Explain a pod: every failure reason on every node, or the ranking of the nodes.

    POD may also be the name of a workload. Without it, each unbound pod is evaluated alone. A bound pod is evaluated as
    if it were scheduled again. With -f, the apply is simulated first.

    \b
      berth why --live shop/web-7d4b9c6f5-x2x9z
      berth why -f app.yaml deploy/web
      berth why -c snapshot.json
    """
    require_input(inputs)
    max_signatures = None if output_format == "json" else _MAX_REPORTED_SIGNATURES
    return print_result(
        run_why(inputs, pod, progress, max_signatures=max_signatures, everything=show_all), output_format, show_all
    )
