"""`berth snapshot`."""

import sys

import click

from berth.api.release_selection import find_explicit_release, select_release
from berth.cli.options import context_option, kubernetes_version_option
from berth.cli.terminal import print_notes, progress
from berth.live.snapshot.redactor import take_snapshot


@click.command("snapshot")
@context_option
@kubernetes_version_option
def snapshot_command(context: str | None, kubernetes_version: str | None) -> None:
    """Write a real cluster to standard output, as one redacted List.

    It keeps only the fields that placement depends on: no Secret or ConfigMap, no environment, command line or
    free-text annotation. Addresses and storage identities get aliases. Names, labels and images stay, so review the
    file before you share it. It records the API server's version, or --kubernetes-version. Never writes to the
    cluster.

    \b
      berth snapshot > cluster.json
      berth plan -c cluster.json -f app.yaml
    """
    explicit_release = find_explicit_release(kubernetes_version)
    snapshot = take_snapshot(context, progress)
    release_notes = select_release(explicit_release, [snapshot.server_version]).notes
    if explicit_release and (release_notes or not snapshot.server_version):
        snapshot = snapshot._replace(server_version=explicit_release.git_version)
    print_notes([*snapshot.notes, *release_notes])
    if snapshot.aliased_hash_count:
        print_notes(
            ["hashes of hidden values were replaced, so names such as web-HASH-x7k2p differ from the cluster's"]
        )
    progress.clear()
    sys.stdout.buffer.writelines(snapshot.generate_lines())
