"""The options that commands share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from berth.analysis.inputs import Inputs
from berth.api.release_selection import VERSION_VARIABLE, find_explicit_release
from berth.api.releases import LATEST_RELEASE, OLDEST_RELEASE
from berth.cli.terminal import progress
lazy from berth.live.client.kubeconfig import find_context, get_default_namespace
lazy from berth.live.client.lister import list_live_objects

type CommandFunction = Callable[..., Any]

_PATH = click.Path(readable=False)  # for shell completion only: the file readers give better errors


def require_single_value[T](context: click.Context, option: click.Parameter, values: tuple[T, ...]) -> T | None:
    """Return the one distinct element of `values`, or None. Use it as the callback of a `multiple=True` option.

    By default the last value of a repeated option wins, as in kubectl. This callback is for options that name an
    input or a task, which that rule would silently drop.
    """
    distinct_values = list(dict.fromkeys(values))
    if len(distinct_values) > 1:
        context.fail(f"{option.opts[-1]} takes one value, but got {' and '.join(map(str, distinct_values))}")
    return values[0] if values else None


context_option = click.option("--context", metavar="NAME", help="The kubeconfig context, if not the current one.")
kubernetes_version_option = click.option(
    "--kubernetes-version",
    metavar="VERSION",
    help=f"The release to model, {OLDEST_RELEASE.version} to {LATEST_RELEASE.version}. The default is "
    f"${VERSION_VARIABLE}, else the cluster's, else {LATEST_RELEASE.version}.",
)
scheduler_config_option = click.option(
    "--scheduler-config",
    type=_PATH,
    metavar="FILE",
    multiple=True,
    callback=require_single_value,
    help="A KubeSchedulerConfiguration.",
)

_INPUT_FIELDS = ("files", "namespace", "cluster", "nodes", "scheduler_config", "kubernetes_version")
_INPUT_OPTIONS = (
    click.option(
        "-f",
        "--filename",
        "files",
        type=_PATH,
        multiple=True,
        help="The manifests to apply: a file, a directory or -. Repeatable.",
    ),
    click.option("-n", "--namespace", metavar="NAME", help="The namespace of objects that specify none."),
    click.option(
        "-c",
        "--cluster",
        type=_PATH,
        multiple=True,
        help="The cluster's current state: `kubectl get -o json` or YAML in a file, a directory or -. Repeatable.",
    ),
    click.option(
        "--nodes",
        metavar="SPEC",
        multiple=True,
        help="Add nodes, such as count=6,zones=3,cpu=4,memory=16Gi. Also name=, label=K=V, taint=K=V:EFFECT, "
        "devices=DRIVER:COUNT and resources such as nvidia.com/gpu=2. Repeatable.",
    ),
    click.option("--live", is_flag=True, help="Read the cluster of the kubeconfig. Never writes."),
    context_option,
    scheduler_config_option,
    kubernetes_version_option,
)
_OUTPUT_OPTIONS = (
    click.option(
        "-o",
        "--output",
        "output_format",
        type=click.Choice(["text", "json", "markdown", "html"]),
        default="text",
        metavar="FORMAT",
        help="text (the default), json, markdown or html.",
    ),
    click.option("--all", "show_all", is_flag=True, help="Do not truncate long lists."),
)


def add_input_options(command: CommandFunction) -> CommandFunction:
    """Add the cluster and manifest options to `command`, which receives them as one argument, `inputs`."""

    @wraps(command)
    def call_with_inputs(*arguments: Any, live: bool, context: str | None, **options: Any) -> Any:
        fields = {name: options.pop(name) for name in _INPUT_FIELDS}
        if not live and context is None:
            return command(*arguments, inputs=Inputs(**fields), **options)
        find_explicit_release(fields["kubernetes_version"])  # reject an invalid version before listing the cluster
        kube_context = find_context(context)
        context_namespace = get_default_namespace(kube_context)
        live_objects, notes, server_version = list_live_objects(kube_context, progress)
        inputs = Inputs(
            **fields,
            live_objects=live_objects,
            server_version=server_version,
            notes=notes,
            context=kube_context.name if kube_context else None,
            context_namespace=context_namespace,
        )
        return command(*arguments, inputs=inputs, **options)

    return _apply_decorators(call_with_inputs, _INPUT_OPTIONS)


def add_output_options(command: CommandFunction) -> CommandFunction:
    """Add -o and --all to `command`, which receives them as `output_format` and `show_all` for `print_result`."""
    return _apply_decorators(command, _OUTPUT_OPTIONS)


def require_input(inputs: Inputs) -> None:
    """Raise UsageError if `inputs` names no manifests, cluster or nodes."""
    if not (inputs.files or inputs.cluster or inputs.nodes) and inputs.live_objects is None:
        raise click.UsageError("no input: give manifests with -f, or a cluster with -c or --live")


def _apply_decorators(
    command: CommandFunction, decorators: tuple[Callable[[CommandFunction], CommandFunction], ...]
) -> CommandFunction:
    for decorator in reversed(decorators):
        command = decorator(command)
    return command
