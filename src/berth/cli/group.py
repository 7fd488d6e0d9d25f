"""The root command, its lazily imported subcommands, and the mapping from exceptions to exit statuses."""

import gc
import os
import sys
from collections.abc import Callable
from typing import NamedTuple

import click
lazy from click.shell_completion import shell_complete

from berth.api.errors import InputError
from berth.cli.terminal import print_error, progress
lazy from berth.api.suggestions import format_suggestion
lazy from berth.cli.commands.completion import completion_command
lazy from berth.cli.commands.drill import drill_command
lazy from berth.cli.commands.fit import fit_command
lazy from berth.cli.commands.lab import lab_command
lazy from berth.cli.commands.plan import plan_command
lazy from berth.cli.commands.resolve import resolve_command
lazy from berth.cli.commands.run import run_command
lazy from berth.cli.commands.snapshot import snapshot_command
lazy from berth.cli.commands.up import up_command
lazy from berth.cli.commands.why import why_command

EXIT_OK, EXIT_BAD_INPUT, EXIT_INTERNAL_ERROR = 0, 2, 70
EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 130, 141  # as a shell reports SIGINT and SIGPIPE


class Subcommand(NamedTuple):
    load: Callable[[], click.Command]  # triggers the lazy import; the command may return an exit status
    short_help: str  # stored here, so that `berth --help` imports no subcommand


COMMANDS = {
    "plan": Subcommand(lambda: plan_command, "Simulate `kubectl apply` and show where the pods land."),
    "why": Subcommand(lambda: why_command, "Explain a pod: failure reasons, scores and fixes."),
    "drill": Subcommand(lambda: drill_command, "Simulate a failure and report its impact."),
    "fit": Subcommand(lambda: fit_command, "Count the replicas that fit, or the nodes to add."),
    "resolve": Subcommand(lambda: resolve_command, "Look a name up in cluster DNS, as a pod would."),
    "up": Subcommand(lambda: up_command, "Start a many-node lab cluster for kubectl."),
    "lab": Subcommand(lambda: lab_command, "Fail nodes, use memory or skip time in the lab."),
    "snapshot": Subcommand(lambda: snapshot_command, "Write a real cluster to standard output."),
    "run": Subcommand(lambda: run_command, "Schedule the pods of a real cluster."),
    "completion": Subcommand(lambda: completion_command, "Print the completion script for a shell."),
}
_LONG_RUNNING_COMMANDS = ("up", "run")


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command = COMMANDS[cmd_name].load()
        if cmd_name in _LONG_RUNNING_COMMANDS:
            gc.freeze()  # modules never become garbage, so exclude them from collections
            gc.enable()
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            hint = format_suggestion(args[0], COMMANDS) or f"the commands are {', '.join(COMMANDS)}"
            ctx.fail(f"no command {args[0]!r}; {hint}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, subcommand.short_help) for name, subcommand in COMMANDS.items()])


@click.group("berth", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="berth-scheduler", message="berth %(version)s, modelling Kubernetes 1.34 to 1.37")
def root_command() -> None:
    """Know where every pod will land, before you apply.

    \b
      berth plan -f app.yaml            on a default cluster of six workers
      berth plan -f app.yaml --live     on a read-only copy of your cluster
      berth why --live NAMESPACE/POD    why it is Pending, or on that node

    Exit status: 0 no findings, 1 a finding, 2 bad input or usage.
    """


def run_cli(arguments: list[str]) -> int:
    """Run the command line `arguments`, flush standard output, and return the exit status."""
    if sys.stdout is None:
        print_error("standard output is closed")
        return EXIT_BAD_INPUT
    try:
        try:
            return _invoke_root_command(arguments)
        finally:
            progress.clear()
            sys.stdout.flush()
    except KeyboardInterrupt, click.Abort:
        return EXIT_INTERRUPTED
    except OSError as error:  # such as a full disk
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # otherwise Python flushes again at exit
        if isinstance(error, BrokenPipeError):
            return EXIT_BROKEN_PIPE
        print_error(str(error))
        return EXIT_BAD_INPUT


def _invoke_root_command(arguments: list[str]) -> int:
    """Return the exit status. This replaces click's `main`, which maps a broken pipe to status 1, a finding."""
    program_name = "kubectl berth" if os.path.basename(sys.argv[0]).startswith("kubectl-") else "berth"
    try:
        if instruction := os.environ.get("_BERTH_COMPLETE"):
            return shell_complete(root_command, {}, "berth", "_BERTH_COMPLETE", instruction)
        with root_command.make_context(program_name, arguments) as context:
            status = root_command.invoke(context)
        return status if isinstance(status, int) else EXIT_OK
    except click.exceptions.Exit as exit_request:
        return exit_request.exit_code
    except click.ClickException as error:
        progress.clear()
        error.show()
        return error.exit_code
    except InputError as error:
        print_error(str(error))
    except MemoryError:
        print_error("out of memory: this input is too large for this machine")
    return EXIT_BAD_INPUT
