"""Random clusters for edge cases of pods and profiles.

A family is a named generator of random clusters. Each family here mutates a basic one, which is a key of
`random_clusters.FAMILIES` and selects the scheduling features that its pods use.
"""

from collections.abc import Iterator

from reference.control_plane import Json
from reference.oracle import is_pending
from reference.random_clusters import NODE_LABELS, POD_LABELS, GeneratedCluster, RandomCluster, build_manifest
from reference.workloads import HOSTNAME_LABEL, PREFERRED, REQUIRED, ZONE

GPU, HUGE_PAGES = "example.com/gpu", "hugepages-2Mi"
FILTER_PLUGINS = ["NodeUnschedulable", "TaintToleration", "NodeAffinity", "NodePorts", "NodeResourcesFit"]
FILTER_PLUGINS += ["PodTopologySpread", "InterPodAffinity"]
SCORE_PLUGINS = ["TaintToleration", "NodeAffinity", "NodeResourcesFit", "PodTopologySpread", "InterPodAffinity"]
SCORE_PLUGINS += ["NodeResourcesBalancedAllocation", "ImageLocality"]
SELECTOR_FIELDS = ("labelSelector", "matchLabelKeys")  # omitted from a profile's `defaultConstraints`
LARGE_CLUSTER_OMITTED_POD_COUNT = 6  # of the 12 pending pods, which are the last objects of the "mixed" family


def iter_pod_affinity_terms(pod: Json) -> Iterator[Json]:
    for kind in ["podAffinity", "podAntiAffinity"]:
        affinity = pod["spec"].get("affinity", {}).get(kind, {})
        yield from affinity.get(REQUIRED, [])
        yield from (weighted_term["podAffinityTerm"] for weighted_term in affinity.get(PREFERRED, []))


class MutatedCluster(RandomCluster):
    """Generates a basic family with `generate_base`, for subclasses to mutate."""

    def generate_base(self, family: str) -> None:
        self.objects, _ = self.generate_family(family)
        self.pods = self.list_objects("Pod")
        self.pending_pods = [pod for pod in self.pods if is_pending(pod)]
        self.assigned_pods = [pod for pod in self.pods if not is_pending(pod)]

    def list_objects(self, kind: str) -> list[Json]:
        return [obj for obj in self.objects if obj["kind"] == kind]

    def draw_items[T](self, items: list[T], probability: float) -> list[T]:
        """Return each of `items` independently with `probability`."""
        return [item for item in items if self.draw_bool(probability)]

    def insert_objects(self, *objects: Json) -> None:
        """Insert `objects` after the namespaces, and therefore before the pods."""
        insert_index = len(self.list_objects("Namespace"))
        self.objects[insert_index:insert_index] = objects

    def mark_terminating(self, obj: Json) -> None:
        obj["metadata"].update(deletionTimestamp="2026-01-02T01:00:00Z", deletionGracePeriodSeconds=3600)

    def nominate_pod(self, pod: Json) -> str:
        node = self.choice(self.node_names)
        pod["status"] = {"nominatedNodeName": node}
        return node


class EdgeCaseCluster(MutatedCluster):
    def generate_request_cases(self) -> GeneratedCluster:
        """Vary pod-level resources, resizes, overhead, LimitRanges, huge pages, and nodes without cpu or memory."""
        self.generate_base("resources")
        self.insert_objects(*self.build_admission_objects())
        for node in self.list_objects("Node"):
            allocatable = node["status"]["allocatable"]
            allocatable.update({HUGE_PAGES: "64Mi"} if self.draw_bool(0.5) else {})
            for resource in self.draw_items(["cpu", "memory", "ephemeral-storage"], 0.08):
                del allocatable[resource]
        for pod in self.pods:
            spec, main_container = pod["spec"], pod["spec"]["containers"][0]
            if self.draw_bool(0.3):
                spec["resources"] = self.generate_pod_level_resources()
                for container in spec["containers"] + spec["initContainers"]:
                    requests = (
                        self.draw_labels({"cpu": ["0", "100m"], "memory": ["1Mi", "100M"]})
                        if self.draw_bool(0.6)
                        else {}
                    )
                    container["resources"] = {"requests": requests}
            elif self.draw_bool(0.2):
                pod["metadata"]["namespace"] = "limited"
            elif self.draw_bool(0.15):
                main_container["resources"] = {"limits": {HUGE_PAGES: self.choice(["16Mi", "64Mi"]), "memory": "1500m"}}
            elif not is_pending(pod) and self.draw_bool(0.5):
                self.add_resize_status(pod)
            if self.draw_bool(0.2):
                spec["runtimeClassName"] = self.choice(["sandbox", "fast"])
            if self.draw_bool(0.15) and "ports" not in main_container:
                spec["hostNetwork"] = True
                self.choice([main_container, *spec["initContainers"]])["ports"] = [{"containerPort": 80}]
        return self.objects, None

    def build_admission_objects(self) -> list[Json]:
        defaults = {"default": {"cpu": "1", "memory": "2Gi"}, "defaultRequest": {"cpu": "300m"}}
        runc_class_fields = {"overhead": {"podFixed": {"cpu": "10m"}}, "scheduling": {"nodeSelector": {"disk": "ssd"}}}
        kata_class_fields = {"overhead": {"podFixed": {"cpu": "250m", "memory": "120Mi"}}}
        return [
            build_manifest("Namespace", "limited"),
            build_manifest(
                "LimitRange",
                "all",
                metadata={"namespace": "limited"},
                spec={"limits": [{"type": "Container", **defaults}]},
            ),
            build_manifest("RuntimeClass", "sandbox", "node.k8s.io/v1", handler="kata", **kata_class_fields),
            build_manifest("RuntimeClass", "fast", "node.k8s.io/v1", handler="runc", **runc_class_fields),
        ]

    def generate_pod_level_resources(self) -> Json:
        quantities = {"requests": {"cpu": "600m", "memory": "1Gi"}, "limits": {"cpu": "2", "memory": "3Gi"}}
        return {
            field: {name: quantities[field][name] for name in self.draw_subset(["cpu", "memory"])}
            for field in self.draw_subset(list(quantities))
        }

    def add_resize_status(self, pod: Json) -> None:
        quantities = {"cpu": ["20m", "700m", "1500m"], "memory": ["32Mi", "2Gi"]}
        for field, containers in [("containerStatuses", "containers"), ("initContainerStatuses", "initContainers")]:
            pod["status"][field] = [
                {
                    "name": container["name"],
                    "image": "app:1",
                    "imageID": "",
                    "ready": True,
                    "restartCount": 0,
                    **({"resources": {"requests": self.draw_labels(quantities)}} if self.draw_bool(0.8) else {}),
                    **({"allocatedResources": self.draw_labels(quantities)} if self.draw_bool(0.6) else {}),
                }
                for container in pod["spec"][containers]
            ]
        if self.draw_bool(0.5):
            reason = self.choice(["Infeasible", "Deferred"])
            pod["status"]["conditions"] = [{"type": "PodResizePending", "status": "True", "reason": reason}]

    def generate_selector_cases(self) -> GeneratedCluster:
        """Vary namespace selectors, mismatchLabelKeys, node names, invalid numbers, empty label values and owners."""
        self.generate_base("mixed")
        template = {"metadata": {"labels": {"app": "db"}}, "spec": {"containers": [{"name": "c", "image": "app:1"}]}}
        owners = [
            build_manifest("StatefulSet", "db", "apps/v1", spec={"selector": {"matchLabels": {"app": "db"}}}),
            build_manifest("ReplicationController", "db", spec={"selector": {"app": "db"}}),
        ]
        for owner in owners:
            owner["spec"].update(replicas=0, template=template)
        self.insert_objects(*owners, build_manifest("Service", "all", spec={"ports": [{"port": 80}]}))
        for node in self.list_objects("Node"):
            labels = node["metadata"]["labels"]
            labels.update(
                {ZONE: ""} if self.draw_bool(0.15) else {}, **({"gen": "new"} if self.draw_bool(0.15) else {})
            )
            if self.draw_bool(0.2):
                labels[HOSTNAME_LABEL] = self.choice(self.node_names)
            elif self.draw_bool(0.1):
                del labels[HOSTNAME_LABEL]
        for pod in self.pods:
            metadata = pod["metadata"]
            if metadata["labels"].get("app") == "db":
                owner = self.choice(owners)
                reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": "db", "uid": "db"}
                metadata["ownerReferences"] = [{**reference, "controller": self.draw_bool(0.85)}]
            for term in iter_pod_affinity_terms(pod):
                if self.draw_bool(0.5):
                    values_by_key = {"team": ["red", "blue"], "kubernetes.io/metadata.name": ["default", "shop"]}
                    term["namespaceSelector"] = {"matchExpressions": [self.generate_requirement(values_by_key)]}
                if "labelSelector" in term and "matchLabelKeys" not in term and self.draw_bool(0.3):
                    term["mismatchLabelKeys"] = ["rev"]
        for pod in self.draw_items(self.pending_pods, 0.4):
            terms = [self.generate_edge_case_term() for _ in range(self.randint(1, 3))]
            preferred_terms = [
                {"weight": 7, "preference": self.generate_edge_case_term()} for _ in range(self.choice([0, 0, 1, 2]))
            ]
            affinity = {
                PREFERRED: preferred_terms,
                **({REQUIRED: {"nodeSelectorTerms": terms}} if self.draw_bool(0.7) else {}),
            }
            pod["spec"].setdefault("affinity", {})["nodeAffinity"] = affinity
        return self.objects, None

    def generate_edge_case_term(self) -> Json:
        def generate_name_requirement() -> Json:
            return {"key": "metadata.name", "operator": "In", "values": [self.choice([*self.node_names, "absent"])]}

        def generate_numeric_requirement() -> Json:
            threshold = self.choice(["4", "04", "12", "many", "1.5", "99999999999999999999"])
            return {"key": "gen", "operator": self.choice(["Gt", "Lt"]), "values": [threshold]}

        fields = [generate_name_requirement() for _ in range(self.choice([0, 1, 1, 1, 2]))]
        return {
            "matchFields": fields,
            "matchExpressions": [generate_numeric_requirement() for _ in range(self.choice([0, 0, 1, 2]))],
        }

    def generate_terminating_cases(self) -> GeneratedCluster:
        """Vary terminating and nominated pods, without priorities."""
        self.generate_base(self.choice(["mixed", "spread", "pod-affinity"]))
        for pod in self.draw_items(self.assigned_pods, 0.3):
            if pod["status"]["phase"] == "Running":
                self.mark_terminating(pod)
        for pod in self.draw_items(self.pending_pods, 0.35):
            self.nominate_pod(pod)
        return self.objects, None

    def generate_large_cluster(self) -> GeneratedCluster:
        """Return a cluster with more nodes than kube-scheduler scores by default."""
        self.generate_base("mixed")
        added_node_names = [f"m{index}" for index in range(self.randint(100, 130))]
        self.insert_objects(*map(self.generate_node, added_node_names))
        for pod in self.draw_items(self.assigned_pods, 0.7):
            pod["spec"]["nodeName"] = self.choice(added_node_names)
        return self.objects[:-LARGE_CLUSTER_OMITTED_POD_COUNT], None

    def generate_plugin_cases(self) -> GeneratedCluster:
        """Vary the plugins, order, weights and arguments of two profiles."""
        self.generate_base("mixed")
        for pod in self.pending_pods:
            pod["spec"]["schedulerName"] = self.choice(["default-scheduler", "second"])
            if self.draw_bool(0.25):
                requests = self.choice([{"cpu": "64"}, {GPU: "2", "memory": "1Gi"}, {"ephemeral-storage": "12Gi"}])
                pod["spec"]["containers"][0]["resources"] = {"limits": requests}
            if self.draw_bool(0.08):
                pod["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}]
        profiles = [
            {
                "schedulerName": name,
                "plugins": self.generate_plugin_sets(),
                "pluginConfig": self.draw_items(self.generate_plugin_config(), 0.6),
            }
            for name in ["default-scheduler", "second"]
        ]
        return self.objects, {"profiles": profiles}

    def generate_plugin_sets(self) -> Json:
        def generate_plugin_set(names: list[str], disabled: list[str]) -> Json:
            enabled = [{"name": name, "weight": self.randint(0, 5)} for name in self.sample(names, self.randint(0, 2))]
            return {
                "enabled": enabled,
                "disabled": [{"name": name} for name in self.sample(disabled, self.randint(0, 2))],
            }

        post_filters = ["DefaultPreemption", "DynamicResources"]
        volumes = ["VolumeRestrictions", "VolumeBinding"]
        plugin_sets = {
            "multiPoint": generate_plugin_set(SCORE_PLUGINS, [*SCORE_PLUGINS, *post_filters, *volumes, "NodePorts"]),
            "filter": generate_plugin_set(FILTER_PLUGINS, [*FILTER_PLUGINS, *volumes, "*"]),
            "score": generate_plugin_set(SCORE_PLUGINS, [*SCORE_PLUGINS, "*"]),
            "postFilter": generate_plugin_set(post_filters, [*post_filters, "*"]),
            "preScore": {
                "disabled": [
                    {"name": self.choice(["NodeAffinity", "NodeResourcesFit", "NodeResourcesBalancedAllocation"])}
                ]
            },
            "preFilter": {"disabled": [{"name": self.choice(["NodeAffinity", "VolumeZone"])}]},
        }
        for extension_point in ["filter", "score"]:  # most plugins cannot work without their preFilter or preScore
            disabled_names = [plugin["name"] for plugin in plugin_sets["multiPoint"]["disabled"]]
            plugin_sets[extension_point]["enabled"] = [
                plugin for plugin in plugin_sets[extension_point]["enabled"] if plugin["name"] not in disabled_names
            ]
        # The log lists feasible nodes only if a plugin scores them.
        if {"name": "*"} in plugin_sets["score"]["disabled"]:
            plugin_sets["score"]["enabled"] = [{"name": "NodeResourcesFit"}]
        return {
            extension_point: plugins
            for extension_point, plugins in plugin_sets.items()
            if self.draw_bool(0.2 if "pre" in extension_point else 0.6)
        }

    def generate_plugin_config(self) -> list[Json]:
        resources = ["cpu", "memory", "ephemeral-storage", GPU]
        scored_resources = [{"name": name, "weight": self.randint(1, 3)} for name in self.draw_subset(resources, 4)]
        fit_arguments = {
            "scoringStrategy": {
                "type": self.choice(["MostAllocated", "LeastAllocated"]),
                "resources": scored_resources,
            },
            **self.choice([{}, {"ignoredResources": [GPU, "cpu"]}, {"ignoredResourceGroups": ["example.com"]}]),
        }
        constraints = [
            {name: value for name, value in self.generate_spread_constraint(key).items() if name not in SELECTOR_FIELDS}
            for key in self.sample([HOSTNAME_LABEL, ZONE, "rack"], self.randint(0, 2))
        ]
        added_affinity = {
            PREFERRED: [{"weight": 30, "preference": {"matchExpressions": [self.generate_requirement(NODE_LABELS)]}}]
        }
        arguments = {
            "NodeResourcesFit": fit_arguments,
            "NodeResourcesBalancedAllocation": {
                "resources": [{"name": name} for name in self.draw_subset(resources, 4)]
            },
            "PodTopologySpread": {"defaultingType": "List", "defaultConstraints": constraints},
            "NodeAffinity": {"addedAffinity": self.choice([added_affinity, self.generate_node_affinity()])},
            "InterPodAffinity": {"ignorePreferredTermsOfExistingPods": True},
        }
        return [{"name": name, "args": args} for name, args in arguments.items()]

    def generate_victim_cases(self) -> GeneratedCluster:
        """Vary preemption with host ports, several disruption budgets, terminating victims and nominated pods."""
        self.generate_base("preemption")
        self.insert_objects(*(self.generate_disruption_budget(f"extra-{index}") for index in range(2)))
        # At most one pod per node uses the host port, as kubelet admission enforces.
        for pod in {pod["spec"].get("nodeName", id(pod)): pod for pod in self.draw_items(self.pods, 0.25)}.values():
            pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
        for pod in self.draw_items(self.assigned_pods, 0.15):
            self.mark_terminating(pod)
            if self.draw_bool(0.6):
                disruption_target = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
                pod["status"]["conditions"] = [disruption_target]
        for pod in self.draw_items(self.pending_pods, 0.4):
            self.nominate_pod(pod)
        for node in self.draw_items(self.list_objects("Node"), 0.2):
            node["status"]["allocatable"]["pods"] = "4"
        return self.objects, None

    def generate_disruption_budget(self, name: str) -> Json:
        selector = self.choice([{}, *({"matchExpressions": [self.generate_requirement(POD_LABELS)]} for _ in range(4))])
        disrupted_pods = {
            pod["metadata"]["name"]: "2026-01-01T00:00:00Z" for pod in self.draw_items(self.assigned_pods, 0.15)
        }
        status = {"disruptionsAllowed": self.randint(0, 2), "disruptedPods": disrupted_pods}
        status.update(currentHealthy=3, desiredHealthy=1, expectedPods=3)
        spec = {"minAvailable": 1, "selector": selector}
        return build_manifest("PodDisruptionBudget", name, "policy/v1", spec=spec, status=status)
