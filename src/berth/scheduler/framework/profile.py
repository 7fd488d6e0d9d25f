"""One scheduler's choice of plugins, weights and arguments."""

from msgspec import Struct


class PluginArgs(Struct, rename="camel", forbid_unknown_fields=True, frozen=True):
    """The base of a plugin's `args` in a KubeSchedulerConfiguration. `__post_init__` may raise ValueError."""

    def list_scored_resources(self) -> list[str]:
        """Return the resources that these arguments add to a score."""
        return []


class Profile(Struct, frozen=True, kw_only=True):
    """The plugin names at each extension point, in the order in which they run."""

    pre_filters: tuple[str, ...]
    filters: tuple[str, ...]
    post_filters: tuple[str, ...]
    weights: dict[str, int]  # of the Score plugins
    reserves: tuple[str, ...]
    args: dict[str, PluginArgs] = {}  # a plugin that is absent has its defaults
