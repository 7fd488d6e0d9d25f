"""`berth lab`."""

import asyncio
from contextlib import closing

import click
from msgspec.structs import replace

from berth.api.errors import InputError
from berth.api.meta.objects import Json
from berth.cli.options import context_option
from berth.lab import PLATFORM
from berth.live.auth.credentials import Credentials
from berth.live.client.connection import parse_url
from berth.live.client.kubeconfig import find_context
from berth.live.client.rest import ApiError, Client, decode_response
from berth.report.escaping import escape_unprintable

_CONNECTION_HINT = "start one with `berth up`, and set KUBECONFIG as it says"


@click.group("lab")
def lab_command() -> None:
    """Fail nodes, use memory or skip time in the lab.

    Acts on the lab that KUBECONFIG names, and refuses any other cluster.
    """


@lab_command.command("fail")
@click.argument("target")
@context_option
def fail_nodes(target: str, context: str | None) -> None:
    """Power off a node, or all that match a label selector."""
    _run_lab_action(context, "fail", target=target)


@lab_command.command("recover")
@click.argument("target")
@context_option
def recover_nodes(target: str, context: str | None) -> None:
    """Restart failed nodes."""
    _run_lab_action(context, "recover", target=target)


@lab_command.command("use")
@click.argument("pod", metavar="NS/POD")
@click.argument("usage", metavar="memory=QUANTITY")
@context_option
def use_memory(pod: str, usage: str, context: str | None) -> None:
    """Set a pod's actual memory usage."""
    if not usage.startswith("memory="):
        raise click.UsageError(f"expected something like memory=1Gi, not {usage!r}")
    _run_lab_action(context, "use", pod=pod, memory=usage.removeprefix("memory="))


@lab_command.command("skip")
@click.argument("duration")
@context_option
def skip_time(duration: str, context: str | None) -> None:
    """Advance the clock immediately: 90s, 5m or 1h30m."""
    _run_lab_action(context, "skip", duration=duration)


@lab_command.command("scheduler")
@click.argument("state", type=click.Choice(["off", "on"]))
@context_option
def set_scheduler_state(state: str, context: str | None) -> None:
    """Switch the scheduler off, so that pods wait for a Binding, or on."""
    _run_lab_action(context, "scheduler", state=state)


def _run_lab_action(context_name: str | None, action: str, **arguments: str) -> None:
    try:
        context = find_context(context_name)
    except InputError as error:
        raise InputError(f"{error}\n  if you have no lab, {_CONNECTION_HINT}") from None
    if context is None:
        raise InputError(f"no lab in the kubeconfig: {_CONNECTION_HINT}")
    not_a_lab_error = InputError(f"the context {context.name!r} is not a berth lab: {_CONNECTION_HINT}")
    if parse_url(str(context.cluster.get("server", ""))).hostname not in ("127.0.0.1", "localhost"):
        raise not_a_lab_error

    token_fields = {field: value for field, value in context.user.items() if field in ("token", "tokenFile")}
    credentials = Credentials(replace(context, user=token_fields))  # never start a login for a non-lab context

    async def send_action() -> str:
        with closing(Client(credentials)) as client:
            try:
                platform = (await client.get("/version", Json)).get("platform")
            except ApiError as error:
                raise (not_a_lab_error if error.code else InputError(f"{error}\n  {_CONNECTION_HINT}")) from None
            if platform != PLATFORM:
                raise not_a_lab_error
            client.timeout = None  # a skip's duration depends on the events that it simulates
            response = await client.send_request("POST", f"/berth/{action}", arguments)
            return str(decode_response(response, Json)["message"])

    try:
        click.echo(escape_unprintable(asyncio.run(send_action())))
    except ApiError as error:
        raise InputError(str(error)) from None
