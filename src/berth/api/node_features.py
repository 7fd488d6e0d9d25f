"""The entries of a node's `status.declaredFeatures`."""

from berth.api.releases import Feature, KubernetesRelease

POD_LEVEL_RESIZE = "InPlacePodLevelResourcesVerticalScaling"
INIT_CONTAINER_RESIZE = "InPlacePodVerticalScalingInitContainers"
RESTART_ALL_CONTAINERS = "RestartAllContainersOnContainerExits"


def get_default_node_features(release: KubernetesRelease) -> tuple[str, ...]:
    """Return the sorted features that a kubelet of `release` declares under its default feature gates."""
    if Feature.NODE_DECLARED_FEATURES not in release:
        return ()
    return "ExtendWebSocketsToKubelet", POD_LEVEL_RESIZE, INIT_CONTAINER_RESIZE, RESTART_ALL_CONTAINERS
