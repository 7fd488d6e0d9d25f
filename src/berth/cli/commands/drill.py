"""`berth drill`."""

from typing import Any

import click

from berth.analysis.drill.simulation import run_drill
from berth.analysis.drill.steps import SWEEPS, Step, StepVerb
from berth.analysis.inputs import Inputs
from berth.cli.options import add_input_options, add_output_options, require_input
from berth.cli.terminal import print_result, progress

_OPTION_ORDER_KEY = "berth.drill.option_order"


class _OrderedOptionsCommand(click.Command):
    """Records the order of the options in `ctx.meta`, because click groups values by option."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, options = self.make_parser(ctx).parse_args(args=list(args))
        ctx.meta[_OPTION_ORDER_KEY] = [option.name for option in options]
        return super().parse_args(ctx, args)


@click.command("drill", cls=_OrderedOptionsCommand)
@click.option("--fail", metavar="TARGET", multiple=True, help="Power off these nodes.")
@click.option("--drain", metavar="TARGET", multiple=True, help="Drain these nodes, one after another.")
@click.option("--taint", metavar="TARGET KEY=VALUE:EFFECT", nargs=2, multiple=True, help="Taint these nodes.")
@click.option("--use", metavar="NS/POD memory=Q", nargs=2, multiple=True, help="Make a pod use this much memory.")
@click.option("--recover", metavar="TARGET", multiple=True, help="Restart these failed nodes.")
@click.option("--wait", metavar="DURATION", multiple=True, help="Run the next step after this delay: 90s, 5m.")
@click.option("--each", type=click.Choice(SWEEPS), multiple=True, help="Fail each node or zone, or drain each node.")
@add_input_options
@add_output_options
def drill_command(inputs: Inputs, output_format: str, show_all: bool, **step_options: tuple[Any, ...]) -> int:
    """Simulate a failure and report its impact.

    Shows which Services go down and for how long, what never recovers, and why. TARGET is a node's name or a label
    selector. Steps run in order, each after the cluster reaches a steady state; consecutive --fail steps are
    simultaneous. Nothing real is changed.

    \b
      berth drill -f app.yaml --fail topology.kubernetes.io/zone=zone-a
      berth drill --live --each node
      berth drill --live --drain worker-3
      berth drill -f app.yaml --use default/web memory=6Gi
    """
    value_iterators = {verb: iter(option_values) for verb, option_values in step_options.items()}
    ordered_values = [
        (StepVerb(verb), next(value_iterators[verb]))
        for verb in click.get_current_context().meta[_OPTION_ORDER_KEY]
        if verb in value_iterators
    ]
    steps = [Step(verb, *value) if isinstance(value, tuple) else Step(verb, value) for verb, value in ordered_values]
    require_input(inputs)
    return print_result(run_drill(inputs, steps, progress, progress.show_bar), output_format, show_all)
