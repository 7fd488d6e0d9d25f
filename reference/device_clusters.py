"""Small random clusters that use dynamic resource allocation (resource.k8s.io/v1)."""

from reference.control_plane import Json
from reference.random_clusters import GeneratedCluster, RandomCluster, build_manifest
from reference.workloads import HOSTNAME_LABEL, ZONE

API_VERSION = "resource.k8s.io/v1"
GPU_DRIVER, NIC_DRIVER = "gpu.example.com", "nic.example.com"
# From 1.36 PreBind adds this to an allocation that lacks it, and the API server refuses that change.
TIMESTAMP = {"allocationTimestamp": "2025-01-01T00:00:00Z"}
GPU_MEMORY = {"t4": "16Gi", "a100": "40Gi", "h100": "80Gi"}
GPU_SELECTORS = [
    f"device.attributes['{GPU_DRIVER}'].model == 'a100'",
    f'device.attributes["{GPU_DRIVER}"].model in ["a100", "h100"]',
    f"device.attributes['{GPU_DRIVER}'].model.startsWith('t') || device.attributes['{GPU_DRIVER}'].numa == 1",
    f"device.attributes['{GPU_DRIVER}'].model.matches('^[ah]100$') && !device.attributes['{GPU_DRIVER}'].shared",
    f"device.capacity['{GPU_DRIVER}'].memory.compareTo(quantity('40Gi')) >= 0",
    f"device.capacity['{GPU_DRIVER}'].memory.isLessThan(quantity('50G'))",
    f"device.attributes['{GPU_DRIVER}'].driverVersion.isGreaterThan(semver('2.9.0'))",
    f"cel.bind(gpu, device.attributes['{GPU_DRIVER}'], gpu.numa < 1 && gpu.model.upperAscii() != 'T4')",
    f"'ecc' in device.attributes['{GPU_DRIVER}'] && device.attributes['{GPU_DRIVER}'].ecc",
    f"has(device.attributes['{GPU_DRIVER}'].ecc) ? device.attributes['{GPU_DRIVER}'].ecc : false",
]


def build_node_selector(key: str, value: str, field: str = "matchExpressions") -> Json:
    return {"nodeSelectorTerms": [{field: [{"key": key, "operator": "In", "values": [value]}]}]}


class DeviceCluster(RandomCluster):
    is_extended = False

    def generate_extended_device_cases(self) -> GeneratedCluster:
        """Add device taints, shared counters, consumable capacity and extended resources, which need 1.36."""
        self.is_extended = True
        return self.generate_device_cases()

    def generate_device_cases(self) -> GeneratedCluster:
        self.node_names = [f"n{index}" for index in range(self.randint(3, 7))]
        objects = [self.generate_node(name) for name in self.node_names]
        objects += [self.generate_device_class("gpu", GPU_DRIVER), self.generate_device_class("nic", NIC_DRIVER)]
        slices = [item for name in self.node_names if self.draw_bool(0.85) for item in self.generate_gpu_slices(name)]
        slices += [self.generate_nic_slice(zone) for zone in "ab" if self.draw_bool(0.7)]
        allocated = self.generate_allocated_claims(slices)
        objects += slices + allocated
        for index in range(8):
            objects += self.generate_pod_with_claims(f"new-{index}", allocated)
        return objects, None

    def generate_node(self, name: str) -> Json:
        resources = {"cpu": self.choice(["4", "8", "16"]), "memory": self.choice(["16Gi", "64Gi"]), "pods": "110"}
        if self.is_extended and self.draw_bool(0.2):
            resources["example.com/gpu"] = "2"
        node = build_manifest("Node", name, status={"capacity": resources, "allocatable": resources})
        node["metadata"]["labels"] = {HOSTNAME_LABEL: name, ZONE: self.choice("ab")}
        return node

    def generate_device_class(self, name: str, driver: str) -> Json:
        spec: Json = {"selectors": [{"cel": {"expression": f"device.driver == '{driver}'"}}]}
        if self.is_extended and name == "gpu":
            spec["extendedResourceName"] = "example.com/gpu"
        return build_manifest("DeviceClass", name, API_VERSION, spec=spec)

    def generate_gpu_slices(self, node_name: str) -> list[Json]:
        model = self.choice(list(GPU_MEMORY))
        devices = [self.generate_gpu(f"gpu-{index}", model) for index in range(self.randint(1, 4))]
        contents: list[Json] = [{"devices": devices}]
        if self.is_extended and self.draw_bool(0.3):
            for device in devices:
                counters = {"memory": {"value": self.choice(["10Gi", "20Gi", "40Gi"])}}
                device["consumesCounters"] = [{"counterSet": "card", "counters": counters}]
            contents.append({"sharedCounters": [{"name": "card", "counters": {"memory": {"value": "40Gi"}}}]})
        pool = {"name": node_name, "generation": 2, "resourceSliceCount": len(contents)}
        common = {"driver": GPU_DRIVER, "nodeName": node_name, "pool": pool}
        slices = [
            build_manifest("ResourceSlice", f"{node_name}-gpu-{index}", API_VERSION, spec=common | content)
            for index, content in enumerate(contents)
        ]
        if self.draw_bool(0.15):  # An older pool generation, which the scheduler must ignore.
            outdated = {"pool": pool | {"generation": 1}, "devices": [self.generate_gpu("gpu-9", "h100")]}
            slices.append(build_manifest("ResourceSlice", f"{node_name}-outdated", API_VERSION, spec=common | outdated))
        return slices

    def generate_gpu(self, name: str, model: str) -> Json:
        attributes: Json = {
            "model": {"string": model},
            "numa": {"int": self.randint(0, 1)},
            "shared": {"bool": self.draw_bool(0.3)},
            "driverVersion": {"version": self.choice(["2.9.0", "2.10.1", "1.0.0-rc.1"])},
        }
        if self.draw_bool(0.5):
            attributes["ecc"] = {"bool": self.draw_bool(0.7)}
        device: Json = {"name": name, "attributes": attributes, "capacity": {"memory": {"value": GPU_MEMORY[model]}}}
        if self.is_extended and self.draw_bool(0.2):
            effect = self.choice(["NoSchedule", "NoExecute"])
            device["taints"] = [{"key": "example.com/unhealthy", "value": "xid", "effect": effect}]
        return device

    def generate_nic_slice(self, zone: str) -> Json:
        devices: list[Json] = [{"name": f"nic-{index}"} for index in range(self.randint(1, 2))]
        if self.is_extended:
            for device in devices:
                device |= {"allowMultipleAllocations": True, "capacity": {"bandwidth": {"value": "10G"}}}
        spec = {
            "driver": NIC_DRIVER,
            "nodeSelector": build_node_selector(ZONE, zone),
            "pool": {"name": f"zone-{zone}", "generation": 1, "resourceSliceCount": 1},
            "devices": devices,
        }
        return build_manifest("ResourceSlice", f"nic-{zone}", API_VERSION, spec=spec)

    def generate_allocated_claims(self, slices: list[Json]) -> list[Json]:
        claims: list[Json] = []
        for spec in (item["spec"] for item in slices):
            if spec["driver"] != GPU_DRIVER or spec["pool"]["generation"] != 2 or "devices" not in spec:
                continue
            if self.draw_bool(0.5):
                device_name = self.choice(spec["devices"])["name"]
                result = {"request": "gpu", "driver": GPU_DRIVER, "pool": spec["nodeName"], "device": device_name}
                selector = build_node_selector("metadata.name", spec["nodeName"], "matchFields")
                consumer = {"apiGroup": "example.com", "resource": "jobs", "name": "other", "uid": "other-uid"}
                claims.append(
                    build_manifest(
                        "ResourceClaim",
                        f"allocated-{len(claims)}",
                        API_VERSION,
                        spec={"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}},
                        status={
                            "allocation": {"devices": {"results": [result]}, "nodeSelector": selector, **TIMESTAMP},
                            "reservedFor": [consumer],
                        },
                    )
                )
        return claims

    def generate_gpu_request(self) -> Json:
        request: Json = {"deviceClassName": "gpu"}
        if self.draw_bool(0.12):
            request["allocationMode"] = "All"
        else:
            request["count"] = self.choice([1, 1, 1, 2, 2, 3])
        if self.draw_bool(0.55):
            request["selectors"] = [{"cel": {"expression": self.choice(GPU_SELECTORS)}}]
        if self.is_extended and self.draw_bool(0.3):
            request["tolerations"] = [{"key": "example.com/unhealthy", "operator": "Exists", "effect": "NoSchedule"}]
        return request

    def generate_claim(self, name: str) -> Json:
        if self.draw_bool(0.25):
            alternatives = [{"name": f"option-{index}", **self.generate_gpu_request()} for index in range(3)]
            requests: list[Json] = [{"name": "gpu", "firstAvailable": alternatives}]
        else:
            requests = [{"name": "gpu", "exactly": self.generate_gpu_request()}]
        if self.draw_bool(0.25):
            nic: Json = {"deviceClassName": "nic" if self.draw_bool(0.85) else "missing"}
            if self.is_extended:
                nic["capacity"] = {"requests": {"bandwidth": self.choice(["4G", "10G", "12G"])}}
            requests.append({"name": "nic", "exactly": nic})
        devices: Json = {"requests": requests}
        if self.draw_bool(0.3):
            devices["constraints"] = [{"requests": ["gpu"], "matchAttribute": f"{GPU_DRIVER}/numa"}]
        return build_manifest("ResourceClaim", name, API_VERSION, spec={"devices": devices})

    def generate_pod_with_claims(self, name: str, allocated: list[Json]) -> list[Json]:
        resources: Json = {"requests": {"cpu": self.choice(["500m", "2", "6"]), "memory": "2Gi"}}
        spec: Json = {"containers": [{"name": "main", "image": "app:1", "resources": resources}]}
        claims: list[Json] = []
        if self.is_extended and self.draw_bool(0.2):
            resources["limits"] = {"example.com/gpu": self.choice(["1", "2", "3"])}
        else:
            claims = [self.generate_claim(f"{name}-{index}") for index in range(self.choice([1, 1, 1, 2]))]
            referenced = claims + ([self.choice(allocated)] if allocated and self.draw_bool(0.12) else [])
            spec["resourceClaims"] = [
                {"name": f"claim-{index}", "resourceClaimName": claim["metadata"]["name"]}
                for index, claim in enumerate(referenced)
            ]
            resources["claims"] = [{"name": item["name"]} for item in spec["resourceClaims"]]
        return [*claims, build_manifest("Pod", name, spec=spec)]
