"""Reads a KubeSchedulerConfiguration into profiles. What each plugin accepts comes from the registry."""

from collections.abc import Collection
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from berth.api.errors import InputError
from berth.api.meta.objects import Json
from berth.api.suggestions import format_suggestion
from berth.api.types.pods import DEFAULT_SCHEDULER
from berth.scheduler.framework.plugin import ExtensionPoint
from berth.scheduler.framework.profile import PluginArgs, Profile
from berth.scheduler.plugins.registry import PLUGINS, list_plugin_names

API_VERSION, KIND = "kubescheduler.config.k8s.io/v1", "KubeSchedulerConfiguration"
_POINT_NAMES = (
    *("multiPoint", "preEnqueue", "queueSort", "preFilter", "filter", "postFilter", "preScore", "score"),
    *("reserve", "permit", "preBind", "bind", "postBind"),
)


class _StrictStruct(Struct, rename="camel", forbid_unknown_fields=True):
    pass


class _PluginEntry(_StrictStruct):
    name: str
    weight: Annotated[int, Meta(ge=0, le=1_000_000)] = 0  # so that total scores fit in 32 bits


class _PluginSet(_StrictStruct):
    enabled: tuple[_PluginEntry, ...] | None = None
    disabled: tuple[_PluginEntry, ...] | None = None


class _PluginConfig(_StrictStruct):
    name: str
    args: Json | None = None


class _ProfileConfig(_StrictStruct):
    scheduler_name: str = DEFAULT_SCHEDULER
    plugins: dict[str, _PluginSet | None] | None = None
    plugin_config: tuple[_PluginConfig, ...] | None = None
    percentage_of_nodes_to_score: Any = None


class _Configuration(_StrictStruct):
    api_version: str
    kind: str
    profiles: tuple[_ProfileConfig, ...] | None = None
    extenders: list[Any] | None = None
    # These fields do not affect filter results or node scores.
    client_connection: Any = None
    delay_cache_until_active: Any = None
    enable_contention_profiling: Any = None
    enable_profiling: Any = None
    leader_election: Any = None
    parallelism: Any = None
    percentage_of_nodes_to_score: Any = None
    pod_initial_backoff_seconds: Any = None
    pod_max_backoff_seconds: Any = None


def load_profiles(document: Json) -> dict[str, Profile]:
    """Return the profiles of `document` by scheduler name, or raise InputError."""
    if (document.get("apiVersion"), document.get("kind")) != (API_VERSION, KIND):
        raise InputError(f"a scheduler configuration needs apiVersion: {API_VERSION} and kind: {KIND}")
    configuration = _convert_value(document, _Configuration, KIND)
    if configuration.extenders:
        raise InputError("extenders are not supported: berth cannot simulate their responses")
    profiles = {}
    for config in configuration.profiles or (_ProfileConfig(),):
        if config.scheduler_name in profiles:
            raise InputError(f"two profiles are named {config.scheduler_name}")
        profile = _build_profile({point: plugins for point, plugins in (config.plugins or {}).items() if plugins})
        profiles[config.scheduler_name] = replace(profile, args=_parse_args(config.plugin_config or ()))
    return profiles


def _build_profile(plugin_sets: dict[str, _PluginSet]) -> Profile:
    for point_name, plugin_set in plugin_sets.items():
        _check_name(point_name, _POINT_NAMES, "extension point")
        for entry in plugin_set.enabled or ():
            _check_name(entry.name, PLUGINS, "plugin")
    default_weights = {name: plugin.default_weight for name, plugin in PLUGINS.items()}
    enabled, inherited = _apply_plugin_set(plugin_sets.get("multiPoint"), default_weights)
    multi_point = inherited | enabled

    def resolve_point(point_name: str, point: ExtensionPoint) -> dict[str, int]:
        """A plugin enabled for this point runs first if multiPoint has it too, and otherwise last."""
        explicit, implicit = _apply_plugin_set(plugin_sets.get(point_name), multi_point)
        supported = list_plugin_names(point)
        for name in explicit:
            if point_name in ("filter", "score", "postFilter") and name not in supported:
                raise InputError(f"the plugin {name} cannot be enabled for {point_name}")
        order = (*(name for name in explicit if name in implicit), *implicit, *explicit)
        return {name: explicit.get(name) or implicit[name] for name in order if name in supported}

    profile = Profile(
        pre_filters=tuple(resolve_point("preFilter", ExtensionPoint.FILTER)),
        filters=tuple(resolve_point("filter", ExtensionPoint.FILTER)),
        post_filters=tuple(resolve_point("postFilter", ExtensionPoint.POST_FILTER)),
        weights=resolve_point("score", ExtensionPoint.SCORE),
        reserves=tuple(resolve_point("reserve", ExtensionPoint.RESERVE)),
    )
    for point_name, point, plugin_names, pre_plugin_names in (
        ("preFilter", ExtensionPoint.FILTER, profile.filters, profile.pre_filters),
        ("preScore", ExtensionPoint.SCORE, profile.weights, tuple(resolve_point("preScore", ExtensionPoint.SCORE))),
    ):
        for name in plugin_names:
            if name not in pre_plugin_names and point in PLUGINS[name].stateful_points:
                raise InputError(
                    f"{name} is enabled but its {point_name} is disabled, "
                    "so kube-scheduler would fail every scheduling attempt"
                )
    return profile


def _apply_plugin_set(plugin_set: _PluginSet | None, weights: dict[str, int]) -> tuple[dict[str, int], dict[str, int]]:
    """Return the plugins that `plugin_set` enables, and those of `weights` that it does not disable, with weights."""
    plugin_set = plugin_set or _PluginSet()
    disabled = {entry.name for entry in plugin_set.disabled or ()}
    remaining = {name: weight for name, weight in weights.items() if not disabled & {name, "*"}}
    return {entry.name: entry.weight or 1 for entry in plugin_set.enabled or ()}, remaining


def _parse_args(configs: tuple[_PluginConfig, ...]) -> dict[str, PluginArgs]:
    args_by_plugin = {}
    for config in configs:
        _check_name(config.name, PLUGINS, "plugin")
        if (args_type := PLUGINS[config.name].args_type) is not None:
            fields = {key: value for key, value in (config.args or {}).items() if key not in ("apiVersion", "kind")}
            args_by_plugin[config.name] = _convert_value(fields, args_type, config.name)
    return args_by_plugin


def _check_name(name: str, known_names: Collection[str], description: str) -> None:
    if name not in known_names:
        hint = format_suggestion(name, known_names)
        raise InputError(f"unknown {description} {name}" + (f"; {hint}" if hint else ""))


def _convert_value[Value](value: Json, value_type: type[Value], location: str) -> Value:
    try:
        return msgspec.convert(value, value_type)
    except msgspec.ValidationError as error:
        raise InputError(f"{location}: {str(error).replace('`$.', '`')}") from None
