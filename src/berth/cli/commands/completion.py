"""`berth completion`."""

import click
from click.shell_completion import get_completion_class


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion_command(context: click.Context, shell: str) -> None:
    """Print the completion script for a shell.

    \b
      bash   add to ~/.bashrc:   eval "$(berth completion bash)"
      zsh    add to ~/.zshrc:    eval "$(berth completion zsh)"
      fish   berth completion fish > ~/.config/fish/completions/berth.fish
    """
    completion_class = get_completion_class(shell)
    assert completion_class is not None
    click.echo(completion_class(context.find_root().command, {}, "berth", "_BERTH_COMPLETE").source())
