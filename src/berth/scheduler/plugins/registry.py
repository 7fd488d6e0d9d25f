"""The one list of plugins. Profiles, configuration parsing and the watched kinds all derive from it."""

from berth.scheduler.framework.lister import Lister
from berth.scheduler.framework.plugin import ExtensionPoint, Plugin
from berth.scheduler.framework.profile import Profile
from berth.scheduler.plugins.core import DefaultBinder, NodeName, PrioritySort, SchedulingGates
from berth.scheduler.plugins.default_preemption import DefaultPreemption
from berth.scheduler.plugins.devices.dynamic_resources import DynamicResources
from berth.scheduler.plugins.nodes.image_locality import ImageLocality
from berth.scheduler.plugins.nodes.node_affinity import NodeAffinity
from berth.scheduler.plugins.nodes.node_declared_features import NodeDeclaredFeatures
from berth.scheduler.plugins.nodes.node_ports import NodePorts
from berth.scheduler.plugins.nodes.node_unschedulable import NodeUnschedulable
from berth.scheduler.plugins.nodes.taint_toleration import TaintToleration
from berth.scheduler.plugins.resources.balanced_allocation import BalancedAllocation
from berth.scheduler.plugins.resources.node_resources_fit import NodeResourcesFit
from berth.scheduler.plugins.topology.inter_pod_affinity import InterPodAffinity
from berth.scheduler.plugins.topology.pod_topology_spread import PodTopologySpread
from berth.scheduler.plugins.volumes.node_volume_limits import NodeVolumeLimits
from berth.scheduler.plugins.volumes.volume_binding import VolumeBinding
from berth.scheduler.plugins.volumes.volume_restrictions import VolumeRestrictions
from berth.scheduler.plugins.volumes.volume_zone import VolumeZone

# In the order of kube-scheduler's default profile, which decides the message that a node reports.
PLUGINS: dict[str, type[Plugin]] = {
    plugin.name: plugin
    for plugin in (
        SchedulingGates,
        PrioritySort,
        NodeUnschedulable,
        NodeName,
        TaintToleration,
        NodeAffinity,
        NodePorts,
        NodeResourcesFit,
        VolumeRestrictions,
        NodeVolumeLimits,
        VolumeBinding,
        VolumeZone,
        PodTopologySpread,
        InterPodAffinity,
        DynamicResources,
        DefaultPreemption,
        BalancedAllocation,
        ImageLocality,
        DefaultBinder,
        NodeDeclaredFeatures,
    )
}


def list_plugin_names(point: ExtensionPoint) -> tuple[str, ...]:
    return tuple(name for name, plugin in PLUGINS.items() if point in plugin.extension_points)


def list_lister_types() -> list[type[Lister]]:
    return list({lister_type: None for plugin in PLUGINS.values() for lister_type in plugin.lister_types})


def build_default_profile() -> Profile:
    """Return the profile that enables every plugin at all of its extension points."""
    return Profile(
        pre_filters=list_plugin_names(ExtensionPoint.FILTER),
        filters=list_plugin_names(ExtensionPoint.FILTER),
        post_filters=list_plugin_names(ExtensionPoint.POST_FILTER),
        weights={name: PLUGINS[name].default_weight for name in list_plugin_names(ExtensionPoint.SCORE)},
        reserves=list_plugin_names(ExtensionPoint.RESERVE),
    )
