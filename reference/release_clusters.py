"""Random clusters for the scheduler behaviour that differs between releases, apart from devices."""

from reference.control_plane import Json
from reference.random_clusters import IMAGES, GeneratedCluster, RandomCluster, build_manifest
from reference.workloads import HOSTNAME_LABEL

STORAGE_API_VERSION = "storage.k8s.io/v1"
PORTWORX_DRIVER, PORTWORX_PLUGIN = "pxd.portworx.com", "kubernetes.io/portworx-volume"
RESTART_FEATURE = "RestartAllContainersOnContainerExits"
RESTART_RULE = {"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [42]}}


def build_container(name: str = "main", **fields: object) -> Json:
    return {"name": name, "image": "app:1", **fields}


class ReleaseCluster(RandomCluster):
    def generate_pod_field_cases(self) -> GeneratedCluster:
        """Declared features, image volumes and pod-level resizes, which need 1.36."""
        node_names = [f"n{index}" for index in range(5)]
        objects = [self.generate_declaring_node(name) for name in node_names]
        objects += [self.generate_resizing_pod(f"old-{index}", self.choice(node_names)) for index in range(8)]
        for index in range(8):
            container = build_container(resources={"requests": {"cpu": self.choice(["1", "4", "7"]), "memory": "1Gi"}})
            if self.draw_bool(0.4):
                container |= {"restartPolicy": "Never", "restartPolicyRules": [RESTART_RULE]}
            images = self.sample(list(IMAGES), self.randint(0, 2))
            spec = {
                "containers": [build_container("other")],
                "volumes": [{"name": image.partition(":")[0], "image": {"reference": image}} for image in images],
                self.choice(["containers", "initContainers"]): [container],
            }
            objects.append(build_manifest("Pod", f"new-{index}", spec=spec))
        return objects, None

    def generate_driver_cases(self) -> GeneratedCluster:
        """In-tree and CSI volumes of one driver, on nodes that may lack the driver or its migration annotation."""
        spec = {"preventPodSchedulingIfMissing": self.draw_bool(0.6)}
        objects = [build_manifest("CSIDriver", PORTWORX_DRIVER, STORAGE_API_VERSION, spec=spec)]
        node_names = [f"n{index}" for index in range(6)]
        for name in node_names:
            objects.append(self.generate_declaring_node(name))
            drivers = [{"name": PORTWORX_DRIVER, "nodeID": name, "allocatable": {"count": self.randint(0, 2)}}]
            annotations = {"storage.alpha.kubernetes.io/migrated-plugins": PORTWORX_PLUGIN}
            metadata = {"annotations": annotations if self.draw_bool(0.5) else {}}
            if self.draw_bool(0.8):
                csi_spec = {"drivers": drivers if self.draw_bool(0.75) else []}
                objects.append(build_manifest("CSINode", name, STORAGE_API_VERSION, metadata, spec=csi_spec))
        volumes: list[Json] = [{"name": "inline", "portworxVolume": {"volumeID": "inline"}}]
        for name in (f"data-{index}" for index in range(4)):
            objects += self.generate_bound_volume(name)
            volumes.append({"name": name, "persistentVolumeClaim": {"claimName": name}})
        for index in range(12):
            pod_spec: Json = {"containers": [build_container()], "volumes": self.draw_subset(volumes)}
            pod_spec |= {"nodeName": self.choice(node_names)} if index < 5 else {}
            objects.append(build_manifest("Pod", f"{'old' if index < 5 else 'new'}-{index}", spec=pod_spec))
        return objects, None

    def generate_bound_volume(self, name: str) -> list[Json]:
        sources = [{"csi": {"driver": PORTWORX_DRIVER, "volumeHandle": name}}, {"portworxVolume": {"volumeID": name}}]
        common, size = {"accessModes": ["ReadWriteMany"]}, {"storage": "1Gi"}
        volume_spec = {"capacity": size, "claimRef": {"namespace": "default", "name": name}, **self.choice(sources)}
        claim_spec = {"volumeName": name, "storageClassName": "", "resources": {"requests": size}}
        metadata, status = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}, {"phase": "Bound"}
        return [
            build_manifest("PersistentVolume", name, spec=common | volume_spec, status=status),
            build_manifest("PersistentVolumeClaim", name, metadata=metadata, spec=common | claim_spec, status=status),
        ]

    def generate_declaring_node(self, name: str) -> Json:
        resources = {"cpu": "10", "memory": "16Gi", "pods": "110"}
        status = {
            "capacity": resources,
            "allocatable": resources,
            "declaredFeatures": [RESTART_FEATURE] if self.draw_bool(0.6) else [],
            "images": [{"names": [image], "sizeBytes": size} for image, size in IMAGES.items() if self.draw_bool(0.5)],
        }
        return build_manifest("Node", name, metadata={"labels": {HOSTNAME_LABEL: name}}, status=status)

    def draw_amounts(self, factor: int = 1) -> dict[str, str]:
        amounts = {"cpu": f"{self.randint(1, 4) * 250 * factor}m", "memory": f"{self.randint(1, 4) * 256 * factor}Mi"}
        return amounts if self.draw_bool(0.7) else dict(self.draw_subset(list(amounts.items()), 1))

    def generate_container_status(self, name: str) -> Json:
        status = {"name": name, "image": "app:1", "imageID": "app", "ready": True, "restartCount": 0}
        status |= {"resources": {"requests": self.draw_amounts()}} if self.draw_bool(0.7) else {}
        return status | ({"allocatedResources": self.draw_amounts()} if self.draw_bool(0.7) else {})

    def generate_resizing_pod(self, name: str, node_name: str) -> Json:
        first, second, init = (
            build_container(container_name, resources={"requests": self.draw_amounts()})
            for container_name in ("first", "second", "init")
        )
        spec: Json = {"nodeName": node_name, "containers": [first, second]}
        status: Json = {"phase": "Running"}
        status["containerStatuses"] = [self.generate_container_status(item["name"]) for item in (first, second)]
        if self.draw_bool(0.5):
            spec["initContainers"] = [init | ({"restartPolicy": "Always"} if self.draw_bool(0.5) else {})]
            status["initContainerStatuses"] = [self.generate_container_status("init")]
        if self.draw_bool(0.4):
            spec["resources"] = {"requests": dict(self.draw_subset([("cpu", "3"), ("memory", "3Gi")]))}
        if self.draw_bool(0.5):
            status["resources"] = {"requests": self.draw_amounts(4)}
        if self.draw_bool(0.5):
            status["allocatedResources"] = self.draw_amounts(4)
        if self.draw_bool(0.3):
            status["conditions"] = [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]
        return build_manifest("Pod", name, spec=spec, status=status)
