"""`berth resolve`."""

import click

from berth.analysis.inputs import Inputs
from berth.analysis.resolve.resolver import RECORD_TYPES, run_resolve
from berth.cli.options import add_input_options, add_output_options, require_input, require_single_value
from berth.cli.terminal import print_result, progress


@click.command("resolve")
@click.argument("name")
@click.option(
    "--from",
    "client",
    metavar="NS/POD",
    multiple=True,
    callback=require_single_value,
    help="The client pod; otherwise a default pod in the -n namespace.",
)
@click.option(
    "--type",
    "record_type",
    metavar="TYPE",
    multiple=True,
    callback=require_single_value,
    help=f"{', '.join(RECORD_TYPES)}. The default is A, or PTR for an address.",
)
@add_input_options
@add_output_options
def resolve_command(
    name: str, client: str | None, record_type: str | None, inputs: Inputs, output_format: str, show_all: bool
) -> int:
    """Look a name up in cluster DNS, as a pod would.

    Shows the names tried, the answer, and the pods, ports and nodes that would receive the traffic, or why there are
    none. The exit status is 1 if there is no answer, or if pods of the Service are not evaluated.

    \b
      berth resolve -f app.yaml web
      berth resolve --live db-0.db --from shop/web
      berth resolve -f app.yaml _http._tcp.web --type SRV
    """
    require_input(inputs)
    return print_result(run_resolve(inputs, name, client, record_type, progress), output_format, show_all)
