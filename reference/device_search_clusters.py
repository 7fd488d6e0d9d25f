"""Random clusters for the edge cases of the device search: unusual pools, joint requests and errors."""

from reference.control_plane import Json
from reference.device_clusters import API_VERSION, GPU_DRIVER, NIC_DRIVER, TIMESTAMP, DeviceCluster, build_node_selector
from reference.oracle import is_pending
from reference.random_clusters import GeneratedCluster, build_manifest
from reference.workloads import HOSTNAME_LABEL, ZONE

UNHEALTHY = "example.com/unhealthy"
UNGUARDED_SELECTOR = f"device.attributes['{GPU_DRIVER}'].ecc"  # an error on devices without that attribute
REQUEST_POLICIES: list[Json] = [
    {"default": "2G", "validValues": ["2G", "5G", "8G"]},
    {"default": "1G", "validRange": {"min": "1G", "step": "3G", "max": "7G"}},
    {"default": "3G", "validRange": {"min": "3G"}},
]
TOLERATIONS: list[Json] = [
    {"operator": "Exists"},
    {"key": UNHEALTHY, "operator": "Equal", "value": "xid"},
    {"key": UNHEALTHY, "operator": "Equal", "value": "other", "effect": "NoSchedule"},
    {"key": UNHEALTHY, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60},
]


def build_config(source: str) -> Json:
    return {"opaque": {"driver": GPU_DRIVER, "parameters": {"source": source}}}


class DeviceSearchCluster(DeviceCluster):
    has_fractional_ranges = False

    def generate_rule_cases(self) -> GeneratedCluster:
        """Add DeviceTaintRules, which need 1.37, and capacity ranges with fractional steps."""
        self.has_fractional_ranges = True
        objects, _ = self.generate_extended_device_cases()
        for index in range(self.randint(1, 2)):
            selector = {"driver": GPU_DRIVER, "pool": self.choice(self.node_names), "device": f"gpu-{index}"}
            taint = {"key": UNHEALTHY, "value": "xid", "effect": self.choice(["NoSchedule", "NoExecute", "None"])}
            spec = {"deviceSelector": dict(self.draw_subset(list(selector.items()), 3)), "taint": taint}
            objects.append(build_manifest("DeviceTaintRule", f"rule-{index}", API_VERSION, spec=spec))
        return objects, None

    def generate_device_cases(self) -> GeneratedCluster:
        objects, _ = super().generate_device_cases()
        labels = {"resource.kubernetes.io/admin-access": "true"}
        prefix = [
            build_manifest("Namespace", "default", metadata={"labels": labels}),
            build_manifest("PriorityClass", "high", "scheduling.k8s.io/v1", value=1000),
        ]
        for index, node_name in enumerate(self.draw_subset(self.node_names, 3)):
            container = {"name": "main", "image": "app:1", "resources": {"requests": {"cpu": "3"}}}
            status = {"phase": "Running", "startTime": f"2025-01-0{index + 1}T00:00:00Z"}
            spec = {"nodeName": node_name, "containers": [container]}
            objects.append(build_manifest("Pod", f"old-{index}", spec=spec, status=status))
        # An error names the node that failed first, so pods that can cause one are limited to a single node.
        error_claims = {obj["metadata"]["name"] for obj in objects if self._can_cause_error(obj)}
        for pod in filter(is_pending, objects):
            if any(entry["resourceClaimName"] in error_claims for entry in pod["spec"].get("resourceClaims", [])):
                pod["spec"]["nodeSelector"] = {HOSTNAME_LABEL: self.choice(self.node_names)}
        return prefix + objects, None

    def generate_device_class(self, name: str, driver: str) -> Json:
        device_class = super().generate_device_class(name, driver)
        if self.draw_bool(0.4):
            device_class["spec"]["config"] = [build_config(name)]
        return device_class

    def generate_gpu_slices(self, node_name: str) -> list[Json]:
        slices = super().generate_gpu_slices(node_name)
        current = [item["spec"] for item in slices if item["spec"]["pool"]["generation"] == 2]
        if self.draw_bool(0.5):  # a second slice, or a second pool, whose name sorts first
            devices = [self.generate_gpu(f"gpu-{index}", "a100") for index in range(4, self.randint(5, 7))]
            pool = {"name": f"extra-{node_name}", "generation": 1, "resourceSliceCount": 1}
            if self.draw_bool(0.5):
                pool = current[0]["pool"]
                pool["resourceSliceCount"] += 1
                if self.is_extended and self.draw_bool(0.25):  # in 1.34 a duplicate is an error for every pod
                    devices[0]["name"] = "gpu-0"
            elif self.is_extended and self.draw_bool(0.3):
                devices[0] |= {"bindsToNode": True, "bindingConditions": ["Ready"], "bindingFailureConditions": ["Off"]}
            spec = {"driver": GPU_DRIVER, "nodeName": node_name, "pool": pool, "devices": devices}
            slices.append(build_manifest("ResourceSlice", f"{node_name}-extra", API_VERSION, spec=spec))
        if self.draw_bool(0.1):  # an incomplete pool
            current[0]["pool"]["resourceSliceCount"] += 1
        return slices

    def generate_gpu(self, name: str, model: str) -> Json:
        device = super().generate_gpu(name, model)
        if self.draw_bool(0.7):
            device["attributes"]["example.com/root"] = self.choice([{"string": "0"}, {"string": "1"}, {"int": 1}])
        if self.is_extended and self.draw_bool(0.15):
            device["allowMultipleAllocations"] = True
        return device

    def generate_nic_slice(self, zone: str) -> Json:
        resource_slice = super().generate_nic_slice(zone)
        spec = resource_slice["spec"]
        for device in spec["devices"]:
            device["attributes"] = {"example.com/root": {"string": self.choice("01")}}
            if self.is_extended and self.draw_bool(0.7):
                device["capacity"]["bandwidth"]["requestPolicy"] = self.choice(REQUEST_POLICIES)
            if self.has_fractional_ranges:
                policy = {"default": "500m", "validRange": {"min": "200m", "step": "300m"}}
                device["capacity"]["share"] = {"value": "2", "requestPolicy": policy}
        if self.draw_bool(0.25):
            del spec["nodeSelector"]
            spec["allNodes"] = True
        elif self.is_extended and self.draw_bool(0.4):
            del spec["nodeSelector"]
            spec["perDeviceNodeSelection"] = True
            scopes: list[Json] = [{"nodeName": "n1"}, {"allNodes": True}]
            for device in spec["devices"]:
                device |= self.choice([*scopes, {"nodeSelector": build_node_selector(ZONE, zone)}])
        return resource_slice

    def generate_allocated_claims(self, slices: list[Json]) -> list[Json]:
        claims = super().generate_allocated_claims(slices)
        for claim in claims:
            if self.draw_bool(0.2):  # PostFilter may deallocate it
                del claim["status"]["reservedFor"]
            if self.draw_bool(0.15):
                claim["spec"]["devices"]["requests"][0]["exactly"]["adminAccess"] = True
                claim["status"]["allocation"]["devices"]["results"][0]["adminAccess"] = True
        for spec in (item["spec"] for item in slices):
            if self.is_extended and spec["driver"] == NIC_DRIVER and self.draw_bool(0.6):
                result = {"request": "nic", "driver": NIC_DRIVER, "pool": spec["pool"]["name"], "device": "nic-0"}
                result["shareID"] = f"00000000-0000-4000-8000-{len(claims):012}"
                result["consumedCapacity"] = {"bandwidth": self.choice(["2G", "7G"])}
                requests = [{"name": "nic", "exactly": {"deviceClassName": "nic"}}]
                claims.append(
                    build_manifest(
                        "ResourceClaim",
                        f"allocated-{len(claims)}",
                        API_VERSION,
                        spec={"devices": {"requests": requests}},
                        status={"allocation": {"devices": {"results": [result]}, **TIMESTAMP}},
                    )
                )
        return claims

    def generate_gpu_request(self) -> Json:
        request = super().generate_gpu_request()
        if self.draw_bool(0.04):
            request["selectors"] = [*request.get("selectors", []), {"cel": {"expression": UNGUARDED_SELECTOR}}]
        if self.is_extended and self.draw_bool(0.3):
            request["tolerations"] = self.draw_subset(TOLERATIONS)
        if self.is_extended and self.draw_bool(0.2):
            request["capacity"] = {"requests": {"memory": self.choice(["8Gi", "20Gi", "50Gi"])}}
        return request

    def generate_nic_request(self) -> Json:
        request: Json = {"deviceClassName": "nic"}
        if self.is_extended and self.draw_bool(0.8):
            amounts = {"bandwidth": self.choice(["500M", "2G", "4500M", "8G"])}
            if self.has_fractional_ranges:
                amounts["share"] = self.choice(["100m", "600m", "1100m"])
            request["capacity"] = {"requests": amounts}
        return request

    def generate_claim(self, name: str) -> Json:
        requests: list[Json] = []
        for index in range(self.choice([1, 1, 2, 2, 3])):
            generate_request = self.generate_nic_request if self.draw_bool(0.3) else self.generate_gpu_request
            if self.draw_bool(0.3):
                alternatives = [{"name": "first", **self.generate_gpu_request()}]
                alternatives += [{"name": option, **generate_request()} for option in ("second", "third")]
                requests.append({"name": f"request-{index}", "firstAvailable": alternatives})
            else:
                access = {"adminAccess": True} if self.draw_bool(0.15) else {}
                requests.append({"name": f"request-{index}", "exactly": generate_request() | access})
        names = [request["name"] for request in requests]
        names += [f"{request['name']}/first" for request in requests if "firstAvailable" in request]
        devices: Json = {"requests": requests}
        for _ in range(self.choice([0, 0, 1, 1, 2])):
            kind = "distinctAttribute" if self.is_extended and self.draw_bool(0.4) else "matchAttribute"
            attribute = self.choice(["example.com/root", f"{GPU_DRIVER}/numa", f"{GPU_DRIVER}/driverVersion"])
            scope = {"requests": self.draw_subset(names)} if self.draw_bool(0.7) else {}
            devices.setdefault("constraints", []).append({kind: attribute, **scope})
        if self.draw_bool(0.3):
            scope = {"requests": self.draw_subset(names)} if self.draw_bool(0.7) else {}
            devices["config"] = [build_config("claim") | scope]
        return build_manifest("ResourceClaim", name, API_VERSION, spec={"devices": devices})

    def generate_pod_with_claims(self, name: str, allocated: list[Json]) -> list[Json]:
        *claims, pod = super().generate_pod_with_claims(name, allocated)
        spec = pod["spec"]
        if self.draw_bool(0.15):
            spec["priorityClassName"] = "high"
        if self.is_extended and self.draw_bool(0.15 if claims else 0.7):
            for index in range(self.randint(1, 2)):
                resource = self.choice(["example.com/gpu", "deviceclass.resource.kubernetes.io/gpu"])
                limits = {resource: self.choice("123")}
                container = {"name": f"extra-{index}", "image": "app:1", "resources": {"limits": limits}}
                field = self.choice(["containers", "initContainers"])
                if field == "initContainers" and self.draw_bool(0.4):
                    container["restartPolicy"] = "Always"
                spec.setdefault(field, []).append(container)
        return [*claims, pod]

    @staticmethod
    def _can_cause_error(obj: Json) -> bool:
        requests = obj["spec"]["devices"]["requests"] if obj["kind"] == "ResourceClaim" else []
        return any(
            option.get("allocationMode") == "All"
            or {"cel": {"expression": UNGUARDED_SELECTOR}} in option.get("selectors", [])
            for request in requests
            for option in request.get("firstAvailable") or [request["exactly"]]
        )
