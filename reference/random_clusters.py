"""Small random clusters with pending pods, one family per group of scheduler plugins."""

import random

from reference.control_plane import Json
from reference.workloads import HOSTNAME_LABEL, PREFERRED, REQUIRED, ZONE

CORE_FEATURES = {"taints", "node-affinity", "pod-affinity", "spread", "resources"}
FAMILIES = {
    **{name: {name} for name in sorted(CORE_FEATURES)},
    "mixed": CORE_FEATURES,
    "profiles": CORE_FEATURES,
    "preemption": {"priority", "pod-affinity", "spread"},
    "volumes": {"volumes"},
}
NODE_LABELS = {
    ZONE: ["a", "b", "c"],
    "rack": ["r1", "r2", "r3", "r4"],
    "disk": ["ssd", "hdd"],
    "gen": ["3", "5", "12"],
    "failure-domain.beta.kubernetes.io/region": ["east", "west"],
}
POD_LABELS = {"app": ["web", "db", "cache"], "tier": ["front", "back"], "rev": ["1", "2"]}
NAMESPACES = {"default": {}, "shop": {"team": "red"}, "bank": {"team": "blue"}}
IMAGES = {"app:1": 300 << 20, "model:latest": 1800 << 20, "tool:2": 40 << 20}
EFFECTS = ["NoSchedule", "PreferNoSchedule", "PreferNoSchedule", "NoExecute"]
PRIORITIES = {"low": -5, "mid": 100, "high": 1000, "top": 5000}

# The objects in creation order, and the scheduler configuration, or None for the default.
type GeneratedCluster = tuple[list[Json], Json | None]


def build_manifest(kind: str, name: str, api_version: str = "v1", metadata: Json | None = None, **body: object) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **body}


class RandomCluster(random.Random):
    """A seeded generator. The recorded cases depend on the order of its random calls."""

    def generate_family(self, family: str) -> GeneratedCluster:
        """Return a cluster that uses the features of `family`."""
        self.features, self.feature_probability = FAMILIES[family], 0.7 if len(FAMILIES[family]) == 1 else 0.3
        self.node_names = [f"n{index}" for index in range(self.randint(3, 6 if self.has_feature("priority") else 14))]
        objects = [
            build_manifest("Namespace", name, metadata={"labels": labels}) for name, labels in NAMESPACES.items()
        ]
        objects += [self.generate_node(name) for name in self.node_names] + self.generate_owners()
        objects += (
            self.generate_priority_objects()
            if self.has_feature("priority")
            else self.generate_storage_objects()
            if self.has_feature("volumes")
            else []
        )
        assigned_pod_count = (
            len(self.node_names) * 4 if self.has_feature("priority") else self.randint(0, len(self.node_names) * 3)
        )
        objects += [self.generate_pod(f"old-{index}", assigned_index=index) for index in range(assigned_pod_count)]
        objects += [
            self.generate_pod(f"new-{index}") for index in range(4 if self.features & {"priority", "volumes"} else 12)
        ]
        return objects, self.generate_scheduler_config() if family == "profiles" else None

    def has_feature(self, feature: str) -> bool:
        return feature in self.features

    def draw_bool(self, probability: float) -> bool:
        return self.random() < probability

    def draw_subset[T](self, options: list[T], max_count: int = 2) -> list[T]:
        """Return between one and `max_count` of `options`."""
        return self.sample(options, self.randint(1, min(max_count, len(options))))

    def draw_labels(self, values_by_key: dict[str, list[str]]) -> dict[str, str]:
        """Return a random value for most keys of `values_by_key`."""
        return {name: self.choice(values) for name, values in values_by_key.items() if self.draw_bool(0.85)}

    def generate_node(self, name: str) -> Json:
        resources = {
            "cpu": self.choice(["2", "3920m", "8", "15.5"]),
            "memory": self.choice(["4Gi", "7901364Ki", "16G", "32Gi"]),
            "pods": "110",
            "ephemeral-storage": "20Gi",
        }
        spec: Json = {}
        status: Json = {"capacity": resources, "allocatable": resources}
        if self.has_feature("priority"):
            resources["cpu"] = self.choice(["3", "4"])
        if self.has_feature("taints"):
            spec["taints"] = [
                {"key": key, "effect": self.choice(EFFECTS), **self.draw_labels({"value": ["x", "y"]})}
                for key in ["gpu", "spot", "team"]
                if self.draw_bool(self.feature_probability / 2)
            ]
            spec["unschedulable"] = self.draw_bool(0.08)
        if self.has_feature("resources"):
            resources.update(
                {"pods": self.choice(["3", "110", "110"])}, **({"example.com/gpu": "2"} if self.draw_bool(0.4) else {})
            )
            status["images"] = [
                {"names": [image], "sizeBytes": size_bytes}
                for image, size_bytes in IMAGES.items()
                if self.draw_bool(0.4)
            ]
        return build_manifest(
            "Node",
            name,
            metadata={"labels": {HOSTNAME_LABEL: name, **self.draw_labels(NODE_LABELS)}},
            spec=spec,
            status=status,
        )

    def generate_owners(self) -> list[Json]:
        if not self.has_feature("spread"):
            return []
        template = {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "c", "image": "app:1"}]}}
        return [
            build_manifest("Service", "back", spec={"selector": {"tier": "back"}, "ports": [{"port": 80}]}),
            build_manifest(
                "ReplicaSet",
                "web",
                "apps/v1",
                {"uid": "web"},
                spec={"replicas": 0, "selector": {"matchLabels": {"app": "web"}}, "template": template},
            ),
        ]

    def generate_priority_objects(self) -> list[Json]:
        classes = [
            build_manifest("PriorityClass", name, "scheduling.k8s.io/v1", value=value)
            for name, value in PRIORITIES.items()
        ]
        non_preempting_class = build_manifest(
            "PriorityClass", "polite", "scheduling.k8s.io/v1", value=2000, preemptionPolicy="Never"
        )
        status = {"disruptionsAllowed": self.randint(0, 1), "currentHealthy": 2, "desiredHealthy": 1, "expectedPods": 2}
        budget = build_manifest(
            "PodDisruptionBudget",
            "db",
            "policy/v1",
            status=status,
            spec={"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}},
        )
        return [*classes, non_preempting_class, budget]

    def generate_storage_objects(self) -> list[Json]:
        objects = [
            build_manifest(
                "StorageClass",
                "local",
                "storage.k8s.io/v1",
                volumeBindingMode="WaitForFirstConsumer",
                provisioner="kubernetes.io/no-provisioner",
            ),
            build_manifest(
                "StorageClass",
                "zonal",
                "storage.k8s.io/v1",
                volumeBindingMode="WaitForFirstConsumer",
                provisioner="csi.example.com",
                allowedTopologies=[
                    {"matchLabelExpressions": [{"key": ZONE, "values": self.draw_subset(NODE_LABELS[ZONE])}]}
                ],
            ),
            build_manifest("StorageClass", "eager", "storage.k8s.io/v1", provisioner="csi.example.com"),
        ]

        def build_volume(name: str, access_modes: list[str], key: str, value: str, **spec: object) -> Json:
            node_selector = {
                "nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]
            }
            return build_manifest(
                "PersistentVolume",
                name,
                status={"phase": "Bound" if "claimRef" in spec else "Available"},
                spec={
                    "capacity": {"storage": self.choice(["5Gi", "20Gi"])},
                    "accessModes": access_modes,
                    "csi": {"driver": "csi.example.com", "volumeHandle": name},
                    "nodeAffinity": {"required": node_selector},
                    **spec,
                },
            )

        def build_claim(name: str, access_modes: list[str], **spec: object) -> Json:
            return build_manifest(
                "PersistentVolumeClaim",
                name,
                spec={
                    "accessModes": access_modes,
                    "resources": {"requests": {"storage": self.choice(["1Gi", "10Gi"])}},
                    **spec,
                },
            )

        for index in range(3):
            access_modes = ["ReadWriteOncePod" if index == 2 else "ReadWriteOnce"]
            objects.append(
                build_volume(
                    f"pv-{index}",
                    access_modes,
                    ZONE,
                    self.choice(NODE_LABELS[ZONE]),
                    claimRef={"namespace": "default", "name": f"bound-{index}"},
                )
            )
            bound_claim = build_claim(f"bound-{index}", access_modes, volumeName=f"pv-{index}")
            bound_claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
            objects.append({**bound_claim, "status": {"phase": "Bound"}})
            objects.append(
                build_volume(
                    f"free-{index}",
                    ["ReadWriteOnce"],
                    HOSTNAME_LABEL,
                    self.choice(self.node_names),
                    storageClassName="local",
                )
            )
        return objects + [
            build_claim(name, ["ReadWriteOnce"], storageClassName=name) for name in ["local", "zonal", "eager"]
        ]

    def generate_scheduler_config(self) -> Json:
        weights = [
            {"name": name, "weight": self.randint(1, 4)}
            for name in ["cpu", "memory", "example.com/gpu"][: self.randint(2, 3)]
        ]
        strategy: Json = {
            "type": self.choice(["MostAllocated", "LeastAllocated", "RequestedToCapacityRatio"]),
            "resources": weights,
        }
        if strategy["type"] == "RequestedToCapacityRatio":
            strategy["requestedToCapacityRatio"] = {
                "shape": [{"utilization": utilization, "score": self.randint(0, 10)} for utilization in (0, 60, 100)]
            }
        score = {
            "enabled": [{"name": "InterPodAffinity", "weight": self.randint(1, 9)}],
            "disabled": [{"name": self.choice(["ImageLocality", "NodeResourcesBalancedAllocation"])}],
        }
        return {
            "profiles": [
                {
                    "schedulerName": "default-scheduler",
                    "plugins": {"score": score},
                    "pluginConfig": [
                        {"name": "NodeResourcesFit", "args": {"scoringStrategy": strategy}},
                        {"name": "InterPodAffinity", "args": {"hardPodAffinityWeight": self.randint(0, 20)}},
                    ],
                }
            ]
        }

    def generate_pod(self, name: str, assigned_index: int | None = None) -> Json:
        """Return a pending pod, or with `assigned_index` a pod that is already assigned to a node."""
        namespace = "default" if self.has_feature("volumes") or self.draw_bool(0.75) else self.choice(list(NAMESPACES))
        metadata: Json = {"namespace": namespace, "labels": self.draw_labels(POD_LABELS)}
        spec: Json = {"containers": [self.generate_container("main")]}
        pod = build_manifest("Pod", name, spec=spec)
        if self.has_feature("resources"):
            spec["containers"] += [self.generate_container("extra")] * self.draw_bool(0.3)
            spec["initContainers"] = [
                {
                    **self.generate_container(f"init-{index}"),
                    **({"restartPolicy": "Always"} if self.draw_bool(0.4) else {}),
                }
                for index in range(self.choice([0, 0, 1, 3]))
            ]
            if self.draw_bool(0.25):
                spec["containers"][0]["ports"] = [
                    {
                        "containerPort": 80,
                        "hostPort": self.choice([80, 443]),
                        **self.draw_labels(
                            {"protocol": ["TCP", "TCP", "UDP"], "hostIP": ["0.0.0.0", "127.0.0.1", "127.0.0.2"]}
                        ),
                    }
                ]
        if self.has_feature("taints"):
            spec["tolerations"] = [self.generate_toleration() for _ in range(self.randint(0, 3))]
        if (
            self.has_feature("node-affinity")
            and assigned_index is None
            and self.draw_bool(self.feature_probability + 0.2)
        ):
            spec["affinity"] = {"nodeAffinity": self.generate_node_affinity()}
            if self.draw_bool(0.2):
                spec["nodeSelector"] = {"disk": self.choice(NODE_LABELS["disk"])}
        for kind in ["podAffinity", "podAntiAffinity"]:
            if self.has_feature("pod-affinity") and self.draw_bool(
                self.feature_probability if assigned_index is None else self.feature_probability / 2
            ):
                spec.setdefault("affinity", {})[kind] = self.generate_pod_affinity(
                    0.5 if assigned_index is None else 0.25
                )
        if self.has_feature("spread") and assigned_index is None and self.draw_bool(self.feature_probability):
            spec["topologySpreadConstraints"] = [
                self.generate_spread_constraint(key) for key in self.draw_subset([HOSTNAME_LABEL, ZONE, "rack"])
            ]
        if self.has_feature("spread") and namespace == "default" and metadata["labels"].get("app") == "web":
            metadata["ownerReferences"] = [
                {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web", "controller": True}
            ]
        if self.has_feature("volumes") and (assigned_index is None or self.draw_bool(0.1)):
            claims = ["bound-0", "bound-1", "bound-2"] + (["local", "zonal"] * 2 + ["eager", "absent"]) * (
                assigned_index is None
            )
            spec["volumes"] = [
                {"name": claim_name, "persistentVolumeClaim": {"claimName": claim_name}}
                for claim_name in sorted(set(self.draw_subset(claims)))
            ]
        if self.has_feature("priority"):
            spec["priorityClassName"] = self.choice(
                ["high", "top", "top", "mid", "polite"] if assigned_index is None else ["low", "low", "mid", "high"]
            )
            cpu = self.choice(["1500m", "2", "2500m"] if assigned_index is None else ["600m", "750m"])
            spec["containers"][0]["resources"] = {"requests": {"cpu": cpu}}
        if assigned_index is not None:
            spec["nodeName"] = (
                self.node_names[assigned_index % len(self.node_names)]
                if self.has_feature("priority")
                else self.choice(self.node_names)
            )
            finished = not self.has_feature("priority") and self.draw_bool(0.08)
            pod["status"] = {
                "phase": "Succeeded" if finished else "Running",
                "startTime": f"2026-01-01T{self.randint(0, 23):02}:{assigned_index:02}:00Z",
            }
        pod["metadata"].update(metadata)
        return pod

    def generate_container(self, name: str) -> Json:
        quantities = {"cpu": ["0", "50m", "0.25", "500m", "1"], "memory": ["64Mi", "129e6", "500M", "1Gi", "1.5Gi"]}
        requests = {resource: self.choice(values) for resource, values in quantities.items() if self.draw_bool(0.75)}
        resources: Json = {"requests": requests}
        if self.has_feature("resources"):
            requests.update({"ephemeral-storage": self.choice(["1Gi", "12Gi"])} if self.draw_bool(0.1) else {})
            resources = {"limits": requests} if self.draw_bool(0.25) else resources
            if self.draw_bool(0.08):
                resources.setdefault("limits", {})["example.com/gpu"] = self.choice(["1", "2"])
        return {"name": name, "image": self.choice(["app:1", "model", "tool:2"]), "resources": resources}

    def generate_toleration(self) -> Json:
        effect = {"effect": self.choice(EFFECTS)} if self.draw_bool(0.5) else {}
        if self.draw_bool(0.08):
            return {"operator": "Exists", **effect}
        match = (
            {"operator": "Exists"}
            if self.draw_bool(0.5)
            else self.draw_labels({"value": ["x", "y"], "operator": ["Equal"]})
        )
        return {"key": self.choice(["gpu", "spot", "team", "node.kubernetes.io/unschedulable"]), **match, **effect}

    def generate_requirement(self, values_by_key: dict[str, list[str]]) -> Json:
        key = self.choice(list(values_by_key))
        operator = self.choice(
            ["In", "In", "In", "NotIn", "Exists", "DoesNotExist"] + ["Gt", "Lt"] * 3 * (key == "gen")
        )
        values = {
            "In": self.draw_subset(values_by_key[key]),
            "NotIn": self.draw_subset(values_by_key[key]),
            "Gt": ["4"],
            "Lt": ["10"],
        }.get(operator)
        return {"key": key, "operator": operator, **({"values": values} if values else {})}

    def generate_node_affinity(self) -> Json:
        def generate_term() -> Json:
            if self.draw_bool(0.1):
                return {
                    "matchFields": [
                        {
                            "key": "metadata.name",
                            "operator": self.choice(["In", "NotIn"]),
                            "values": [self.choice(self.node_names)],
                        }
                    ]
                }
            return {"matchExpressions": [self.generate_requirement(NODE_LABELS) for _ in range(self.randint(1, 2))]}

        required = (
            {REQUIRED: {"nodeSelectorTerms": [generate_term() for _ in range(self.randint(1, 2))]}}
            if self.draw_bool(0.6)
            else {}
        )
        return {
            **required,
            PREFERRED: [
                {"weight": self.randint(1, 100), "preference": generate_term()} for _ in range(self.randint(0, 3))
            ],
        }

    def generate_selector(self) -> Json:
        """Return the `labelSelector` of a term or constraint, sometimes with `matchLabelKeys`."""
        if self.draw_bool(0.06):
            return self.choice([{}, {"labelSelector": {}}])
        values_by_key = {name: POD_LABELS[name] for name in ["app", "tier"]}
        match = (
            {"matchLabels": {"app": self.choice(values_by_key["app"])}}
            if self.draw_bool(0.65)
            else {"matchExpressions": [self.generate_requirement(values_by_key)]}
        )
        return {"labelSelector": match, **({"matchLabelKeys": ["rev"]} if self.draw_bool(0.12) else {})}

    def generate_pod_affinity(self, required_probability: float) -> Json:
        def generate_term() -> Json:
            scope = self.choice(
                [{}] * 6
                + [
                    {"namespaces": self.draw_subset(list(NAMESPACES))},
                    {"namespaceSelector": {}},
                    {"namespaceSelector": {"matchLabels": {"team": "red"}}},
                ]
            )
            return {
                "topologyKey": self.choice(
                    [HOSTNAME_LABEL, HOSTNAME_LABEL, ZONE, "rack", "failure-domain.beta.kubernetes.io/region"]
                ),
                **self.generate_selector(),
                **scope,
            }

        required = (
            {REQUIRED: [generate_term() for _ in range(self.choice([1, 1, 2]))]}
            if self.draw_bool(required_probability)
            else {}
        )
        return {
            **required,
            PREFERRED: [
                {"weight": self.randint(1, 100), "podAffinityTerm": generate_term()} for _ in range(self.randint(0, 2))
            ],
        }

    def generate_spread_constraint(self, key: str) -> Json:
        mode = self.choice(["DoNotSchedule", "ScheduleAnyway"])
        constraint = {
            "topologyKey": key,
            "maxSkew": self.choice([1, 1, 2, 3]),
            "whenUnsatisfiable": mode,
            **self.generate_selector(),
        }
        constraint.update(
            {
                policy: self.choice(["Honor", "Ignore"])
                for policy in ["nodeAffinityPolicy", "nodeTaintsPolicy"]
                if self.draw_bool(0.25)
            }
        )
        return {
            **constraint,
            **({"minDomains": self.randint(2, 5)} if mode == "DoNotSchedule" and self.draw_bool(0.2) else {}),
        }
