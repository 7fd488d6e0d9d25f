"""Random clusters for edge cases of storage."""

from reference.control_plane import Json
from reference.edge_case_clusters import MutatedCluster
from reference.oracle import is_pending
from reference.random_clusters import NODE_LABELS, GeneratedCluster, build_manifest
from reference.workloads import HOSTNAME_LABEL, ZONE

STORAGE_API_VERSION = "storage.k8s.io/v1"
DRIVER, EBS_DRIVER = "csi.example.com", "ebs.csi.aws.com"
BETA_ZONE, BETA_REGION = "failure-domain.beta.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/region"
WAIT_FOR_FIRST_CONSUMER = {"volumeBindingMode": "WaitForFirstConsumer"}


def build_volume(name: str, **spec: object) -> Json:
    source = {} if "awsElasticBlockStore" in spec else {"csi": {"driver": DRIVER, "volumeHandle": name}}
    return build_manifest(
        "PersistentVolume",
        name,
        spec={"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], **source, **spec},
        status={"phase": "Bound" if "claimRef" in spec else "Available"},
    )


def build_claim(name: str, size: str = "1Gi", **spec: object) -> Json:
    defaults = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return build_manifest("PersistentVolumeClaim", name, spec={**defaults, **spec})


def build_bound_pair(name: str, access_modes: tuple[str, ...] = ("ReadWriteOnce",), **spec: object) -> list[Json]:
    """Return a PersistentVolume and the claim `name` that is bound to it."""
    claim = build_claim(name, volumeName=f"pv-{name}", accessModes=list(access_modes)) | {"status": {"phase": "Bound"}}
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    claim_reference = {"namespace": "default", "name": name}
    return [build_volume(f"pv-{name}", claimRef=claim_reference, accessModes=list(access_modes), **spec), claim]


def build_claim_volume(name: str) -> Json:
    return {"name": name, "persistentVolumeClaim": {"claimName": name}}


class StorageCluster(MutatedCluster):
    def generate_base(self, family: str) -> None:
        super().generate_base(family)
        for pod in self.pods:
            pod["metadata"]["namespace"] = "default"

    def generate_attachment_cases(self) -> GeneratedCluster:
        """Vary attach limits, stale VolumeAttachments, inline disks and volumes with zone labels."""
        self.generate_base("taints")
        self.add_attachments()
        return self.objects, None

    def generate_volume_victim_cases(self) -> GeneratedCluster:
        """Vary attachments with priorities, so that volumes determine the preemption victims."""
        self.generate_base("preemption")
        self.add_attachments()
        for pod in self.pending_pods:
            pod["spec"].pop("affinity", None)
            pod["spec"]["containers"][0]["resources"] = {"requests": {"cpu": self.choice(["0", "0", "1"])}}
            if self.draw_bool(0.25):
                self.nominate_pod(pod)
        return self.objects, None

    def add_attachments(self) -> None:
        names = [f"data-{index}" for index in range(10)]
        for index, name in enumerate(names):
            source = {"awsElasticBlockStore": {"volumeID": f"vol-{index}"}} if index % 4 == 3 else {}
            pair = build_bound_pair(name, ("ReadWriteOncePod" if index == 0 else "ReadWriteOnce",), **source)
            if self.draw_bool(0.3):
                labels = {ZONE: ["a", "a__b"], BETA_ZONE: ["b__c"], BETA_REGION: ["east"]}
                pair[0]["metadata"]["labels"] = {
                    key: self.choice(labels[key]) for key in self.draw_subset(list(labels))
                }
            self.insert_objects(*pair)
        for node in self.node_names:
            self.insert_objects(*self.generate_attach_limits(node, names))
        for pod in self.draw_items(self.assigned_pods, 0.6) + self.pending_pods:
            volumes = [build_claim_volume(name) for name in self.draw_subset(names, 3 if is_pending(pod) else 2)]
            pod["spec"]["volumes"] = self.draw_items(volumes, 0.8) + self.draw_items([self.generate_inline_disk()], 0.4)

    def generate_attach_limits(self, node: str, claim_names: list[str]) -> list[Json]:
        drivers = [
            {
                "name": driver,
                "nodeID": node,
                **({"allocatable": {"count": self.randint(0, 4)}} if self.draw_bool(0.9) else {}),
            }
            for driver in self.draw_items([DRIVER, EBS_DRIVER], 0.8)
        ]
        migrated = (
            {"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/aws-ebs"} if self.draw_bool(0.6) else {}
        )
        source = {"persistentVolumeName": f"pv-{self.choice(claim_names)}"}
        stale_attachment = build_manifest(
            "VolumeAttachment", node, STORAGE_API_VERSION, spec={"attacher": DRIVER, "nodeName": node, "source": source}
        )
        csi_node = build_manifest(
            "CSINode", node, STORAGE_API_VERSION, {"annotations": migrated}, spec={"drivers": drivers}
        )
        return self.draw_items([csi_node], 0.9) + self.draw_items([stale_attachment], 0.4)

    def generate_inline_disk(self) -> Json:
        sources = {
            "awsElasticBlockStore": {"volumeID": self.choice(["vol-3", "vol-x"])},
            "gcePersistentDisk": {"pdName": "disk"},
            "iscsi": {"targetPortal": "192.0.2.1", "iqn": "iqn.2026-01.com.example:disk", "lun": self.randint(0, 1)},
            "rbd": {
                "monitors": self.draw_subset(["a:1", "b:1"]),
                "image": "disk",
                **self.choice([{}, {"pool": "rbd"}]),
            },
        }
        kind = self.choice(list(sources))
        return {"name": "inline", kind: {**sources[kind], "readOnly": self.draw_bool(0.5)}}

    def generate_claim_cases(self) -> GeneratedCluster:
        """Vary unbound, ephemeral and invalid claims, volume constraints, and provisioning with limited capacity."""
        self.generate_base("taints")
        self.objects = self.objects[:-6]
        self.insert_objects(
            *self.generate_storage_classes(), *(self.generate_available_volume(f"free-{index}") for index in range(8))
        )
        self.insert_objects(
            *(
                obj
                for node in self.draw_items(self.node_names, 0.3)
                for obj in self.generate_attach_limits(node, ["none"])
            )
        )
        for pod in self.pending_pods[:-6]:
            name = pod["metadata"]["name"]
            pod["spec"]["volumes"] = [
                self.generate_claim_volume(name, f"v{index}") for index in range(self.randint(1, 3))
            ]
        return self.objects, None

    def generate_storage_classes(self) -> list[Json]:
        zones = [{"matchLabelExpressions": [{"key": ZONE, "values": self.draw_subset(NODE_LABELS[ZONE])}]}]
        capacities = [
            build_manifest(
                "CSIStorageCapacity",
                f"room-{index}",
                STORAGE_API_VERSION,
                storageClassName=self.choice(["zonal", "anywhere"]),
                **self.draw_labels(
                    {
                        "nodeTopology": [{}, *({"matchLabels": {ZONE: zone}} for zone in NODE_LABELS[ZONE])],
                        "capacity": ["2Gi", "50Gi"],
                    }
                ),
                **({"maximumVolumeSize": self.choice(["2Gi", "8Gi"])} if self.draw_bool(0.3) else {}),
            )
            for index in range(6)
        ]
        return [
            build_manifest(
                "StorageClass",
                "local",
                STORAGE_API_VERSION,
                provisioner="kubernetes.io/no-provisioner",
                **WAIT_FOR_FIRST_CONSUMER,
            ),
            build_manifest(
                "StorageClass",
                "zonal",
                STORAGE_API_VERSION,
                provisioner=DRIVER,
                allowedTopologies=zones,
                **WAIT_FOR_FIRST_CONSUMER,
            ),
            build_manifest(
                "StorageClass", "anywhere", STORAGE_API_VERSION, provisioner=DRIVER, **WAIT_FOR_FIRST_CONSUMER
            ),
            build_manifest("CSIDriver", DRIVER, STORAGE_API_VERSION, spec={"storageCapacity": self.draw_bool(0.7)}),
            *capacities,
        ]

    def generate_volume_affinity(self) -> Json:
        term = self.choice(
            [
                {
                    "matchExpressions": [
                        {"key": HOSTNAME_LABEL, "operator": "In", "values": self.draw_subset(self.node_names, 3)}
                    ]
                },
                {"matchExpressions": [self.generate_requirement(NODE_LABELS)]},
                {"matchExpressions": [self.generate_requirement(NODE_LABELS)]},
                {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [self.choice(self.node_names)]}]},
            ]
        )
        return {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}

    def generate_available_volume(self, name: str) -> Json:
        volume = build_volume(
            name,
            capacity={"storage": f"{2 + 2 * int(name[-1])}Gi"},  # distinct, because ties between volumes are random
            storageClassName=self.choice(["local", "local", "zonal"]),
            accessModes=["ReadWriteOnce", *self.draw_items(["ReadWriteMany"], 0.4)],
            volumeMode="Block" if self.draw_bool(0.15) else "Filesystem",
            **self.generate_volume_affinity(),
        )
        volume["metadata"]["labels"] = self.draw_labels({"speed": ["fast", "slow"]})
        volume["status"]["phase"] = "Released" if self.draw_bool(0.1) else "Available"
        return volume

    def generate_claim_volume(self, pod_name: str, name: str) -> Json:
        """Return the volume `name` for the pod `pod_name`, and add its claim to the cluster."""
        claim_name = f"{pod_name}-{name}"
        objects = (
            build_bound_pair(claim_name, **self.generate_volume_affinity())
            if self.draw_bool(0.25)
            else self.generate_unbound_claim(claim_name)
        )
        claim, ephemeral = objects[-1], self.draw_bool(0.25)
        metadata = claim["metadata"]
        if ephemeral and self.draw_bool(0.85):
            metadata["ownerReferences"] = [
                {"apiVersion": "v1", "kind": "Pod", "name": pod_name, "uid": pod_name, "controller": True}
            ]
        if self.draw_bool(0.03):
            self.mark_terminating(claim)
            metadata["finalizers"] = ["example.com/hold"]
        if "status" in claim and self.draw_bool(0.2):
            claim.update(self.choice([{"status": {"phase": "Lost"}}, {"metadata": {**metadata, "annotations": {}}}]))
        self.insert_objects(*self.draw_items(objects, 0.95))
        if ephemeral:
            return {"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": build_claim(claim_name)["spec"]}}}
        return build_claim_volume(claim_name)

    def generate_unbound_claim(self, name: str) -> list[Json]:
        constraints = [{"accessModes": ["ReadWriteMany"]}, {"volumeMode": "Block"}]
        constraints += [{"selector": {"matchLabels": {"speed": "fast"}}}]
        storage_class, size = (
            self.choice(["local", "zonal", "anywhere"]),
            self.choice([1000, 4000, 9000]) + int(name[-1]),
        )
        claim = build_claim(name, f"{size}Mi", storageClassName=storage_class, **self.choice([{}] * 6 + constraints))
        if self.draw_bool(0.15):
            claim["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": self.choice(self.node_names)}
        claim_reference = {"namespace": "default", "name": name}
        prebound_volume = build_volume(
            f"kept-{name}", storageClassName=storage_class, claimRef=claim_reference, **self.generate_volume_affinity()
        )
        return [*self.draw_items([prebound_volume], 0.15), claim]
