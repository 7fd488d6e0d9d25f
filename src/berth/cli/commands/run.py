"""`berth run`."""

import asyncio
import logging
import sys
from functools import partial

import click
import msgspec

from berth.analysis.inputs import read_profiles
from berth.api.errors import InputError
from berth.api.release_selection import find_explicit_release
from berth.api.types.pods import DEFAULT_SCHEDULER
from berth.api.validation.formats import validate_dns_subdomain
from berth.cli.options import context_option, kubernetes_version_option, require_single_value, scheduler_config_option
from berth.live.auth.credentials import find_credentials
from berth.live.client.rest import Client
from berth.live.leader_election import LeaderElector, get_lease_name
from berth.live.process import SchedulerProcess
from berth.live.scheduler.loop import SchedulingLoop
from berth.live.shadow.comparison import ShadowComparator
from berth.live.shadow.results import BindingComparison, ComparisonSummary
from berth.report.escaping import escape_unprintable
from berth.scheduler.framework.profile import Profile
from berth.scheduler.plugins.registry import build_default_profile

BERTH_SCHEDULER = "berth"


def _parse_listen_address(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 1 << 16):
        raise click.BadParameter(f"{text!r} is not HOST:PORT, such as 0.0.0.0:10251")
    return host.strip("[]") or "127.0.0.1", int(port)


def _validate_name(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text is not None and (errors := validate_dns_subdomain(text)):
        raise click.BadParameter(errors[0])
    return text


def _validate_scheduler_name(context: click.Context, option: click.Parameter, names: tuple[str, ...]) -> str | None:
    return _validate_name(context, option, require_single_value(context, option, names))


@click.command("run")
@click.option(
    "--scheduler-name",
    metavar="NAME",
    multiple=True,
    callback=_validate_scheduler_name,
    help=f"Schedule pods with this schedulerName: {BERTH_SCHEDULER} by default, or {DEFAULT_SCHEDULER} with --shadow.",
)
@click.option("--shadow", is_flag=True, help="Write nothing: evaluate each binding that the cluster's scheduler makes.")
@context_option
@scheduler_config_option
@kubernetes_version_option
@click.option(
    "--listen",
    metavar="HOST:PORT",
    callback=_parse_listen_address,
    help="Where /healthz, /readyz and /metrics are served. The default is 127.0.0.1:10251, or a free port.",
)
@click.option("--leader-elect/--no-leader-elect", default=True, help="Schedule only while holding a Lease (default).")
@click.option("--lease-namespace", default="kube-system", metavar="NAME", callback=_validate_name, show_default=True)
@click.option(
    "--lease-seconds",
    type=click.IntRange(2, 3600),
    default=15,
    show_default=True,
    help="How long a standby waits after the leader's last renewal.",
)
@click.option("--in-flight", type=click.IntRange(1, 256), default=16, show_default=True, help="Concurrent bindings.")
@click.option(
    "--percentage-of-nodes-to-score",
    "percentage",
    type=click.IntRange(0, 100),
    default=0,
    help="With --shadow: the watched scheduler's setting, if it has one.",
)
@click.option(
    "-o",
    "--output",
    "output_format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="With --shadow: the format.",
)
def run_command(
    scheduler_name: str | None,
    shadow: bool,
    context: str | None,
    scheduler_config: str | None,
    kubernetes_version: str | None,
    listen: tuple[str, int] | None,
    leader_elect: bool,
    lease_namespace: str,
    lease_seconds: int,
    in_flight: int,
    percentage: int,
    output_format: str,
) -> None:
    """Schedule the pods of a real cluster, until SIGTERM or Ctrl-C.

    \b
      berth run --shadow                             compare with kube-scheduler; writes nothing
      berth run                                      schedule the pods with schedulerName: berth
      berth run --scheduler-name default-scheduler   replace kube-scheduler
    """
    name = scheduler_name or (DEFAULT_SCHEDULER if shadow else BERTH_SCHEDULER)
    profiles = read_profiles(scheduler_config) if scheduler_config else {name: build_default_profile()}
    explicit_release = find_explicit_release(kubernetes_version)
    _configure_logging()
    if shadow:
        shadowed_profiles = {name: _select_profile(profiles, name)} if scheduler_name else profiles
        client = Client(find_credentials(context))
        process = SchedulerProcess(
            client,
            None,
            partial(ShadowComparator, client, shadowed_profiles, percentage, partial(_print_comparison, output_format)),
            explicit_release,
        )
    else:
        profile, lease_name = _select_profile(profiles, name), get_lease_name(name)
        client = Client(find_credentials(context))
        elector = LeaderElector(client, lease_namespace, lease_name, lease_seconds) if leader_elect else None
        process = SchedulerProcess(
            client, elector, partial(SchedulingLoop, client, name, profile, in_flight), explicit_release
        )
    asyncio.run(process.run(listen))


def _select_profile(profiles: dict[str, Profile], name: str) -> Profile:
    if name not in profiles and len(profiles) > 1:
        raise InputError(f"the configuration has profiles for {', '.join(profiles)}: choose with --scheduler-name")
    return profiles.get(name) or next(iter(profiles.values()))


def _print_comparison(output_format: str, comparison: BindingComparison | ComparisonSummary) -> None:
    print(
        msgspec.json.encode(comparison).decode() if output_format == "json" else escape_unprintable(str(comparison)),
        flush=True,
    )


class _EscapingFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return escape_unprintable(super().formatMessage(record))


def _configure_logging() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_EscapingFormatter("%(asctime)s %(levelname)s %(message)s"))
    logger = logging.getLogger("berth")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
