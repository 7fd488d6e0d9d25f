"""Read the real kube-scheduler's result for a pod: feasible nodes, scores, failure message, victims, devices."""

import contextlib
import copy
import json
import re
import time
from collections import defaultdict

from reference.control_plane import DEFAULT_MINOR_VERSION, ApiError, ControlPlane, Json, get_object_path
from reference.workloads import HOSTNAME_LABEL

SCORE_PATTERN = re.compile(r'"Plugin scored node for pod".* pod="([^"]+)" plugin="(\w+)" node="([^"]+)" score=(-?\d+)')
SELECTED_NODE_PATTERN = re.compile(r'"AssumePodVolumes".* pod="([^"]+)" node="([^"]+)"')
FAILURE_PATTERN = re.compile(r'"Unable to schedule pod; no fit; waiting".* pod="([^"]+)" err=(".*")')
TERMINATING_VICTIM_PATTERN = re.compile(r'"Victim Pod is already being deleted.* victim="([^"]+)"')
# An upstream defect: PreBind fails for a pod with claims if a device plugin serves all its extended resources.
PRE_BIND_DEFECT = "nil or empty request mappings"
PRE_BIND_DEFECT_PATTERN = re.compile(rf'"Plugin failed" err="{PRE_BIND_DEFECT}.* pod="([^"]+)".* node="([^"]+)"')
DEALLOCATION_MESSAGE = "deallocation of ResourceClaim completed"
SYNCED_MESSAGE = "Handlers synced"
PREEMPTION_MESSAGE = "preempting to accommodate a higher priority pod"
CACHE_SYNC_SECONDS = 0.1  # for a write to reach the scheduler's cache
TIMEOUT_SECONDS = 60
CLAIMS_PATH = "/apis/resource.k8s.io/v1/resourceclaims"
EXTENDED_CLAIM_KEY = "extended-resources"  # replaces the random name of the claim that kube-scheduler creates


def get_key(obj: Json) -> str:
    return f"{obj['metadata'].get('namespace', 'default')}/{obj['metadata']['name']}"


def is_pending(obj: Json) -> bool:
    return obj["kind"] == "Pod" and not obj["spec"].get("nodeName")


def get_nominated_node(pod: Json) -> str | None:
    return pod.get("status", {}).get("nominatedNodeName")


def add_scheduling_gate(pod: Json) -> Json:
    return {**pod, "spec": {**pod["spec"], "schedulingGates": [{"name": "example.com/oracle"}]}}


def get_owner_pod_key(obj: Json) -> str | None:
    """Return the key of the pod that owns `obj`, the claim of an ephemeral volume, or None."""
    names = [owner["name"] for owner in obj["metadata"].get("ownerReferences", []) if owner["kind"] == "Pod"]
    return f"{obj['metadata'].get('namespace', 'default')}/{names[0]}" if names else None


def summarize_allocations(claims: list[Json]) -> Json:
    """Return the `status.allocation` of `claims` by claim key, without timestamps and random identifiers."""
    allocations = {}
    for claim in claims:
        allocation = copy.deepcopy(claim["status"]["allocation"])
        allocation.pop("allocationTimestamp", None)
        for result in allocation.get("devices", {}).get("results", []):
            result.pop("shareID", None)
        is_extended = "resource.kubernetes.io/extended-resource-claim" in claim["metadata"].get("annotations", {})
        allocations[EXTENDED_CLAIM_KEY if is_extended else get_key(claim)] = allocation
    return allocations


class Oracle:
    """Loads one cluster at a time into a control plane, with a kube-scheduler that scores every node."""

    def __init__(self, plane: ControlPlane) -> None:
        self.plane = plane
        self.loaded_objects: list[Json] = []
        self.log_offset = 0
        self.has_devices = False
        self.has_pending_writes = False  # kube-scheduler may still change claims for the last pod

    def load_cluster(self, objects: list[Json], config: Json | None = None) -> None:
        if "scheduler" in self.plane.processes:
            self.plane.stop("scheduler")
        if self._has_loaded("ResourceClaimTemplate"):
            self.plane.stop("controllers")
        while self.loaded_objects:
            self.remove_object(self.loaded_objects.pop())
        for claim in self._list_claims():  # those that were generated for pods
            self.remove_object(claim)
        for obj in objects:
            self.add_object(obj)
        self.log_offset = 0
        self.has_devices = self._has_loaded("DeviceClass")
        if self._has_loaded("ResourceClaimTemplate"):
            self.plane.start_controllers(names="resourceclaim-controller")
        flags = ["--vmodule=schedule_one=10,binder=4,server=3,preemption=2,executor=2"]
        if self.plane.version != DEFAULT_MINOR_VERSION:  # batching makes results depend on timing
            flags.append("--feature-gates=OpportunisticBatching=false")
        self.plane.start_scheduler(*flags, **{**(config or {}), "percentageOfNodesToScore": 100})
        log, deadline = "", time.monotonic() + TIMEOUT_SECONDS
        while SYNCED_MESSAGE not in (log := log + self._read_new_log_lines()):
            if self.plane.processes["scheduler"].poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"kube-scheduler did not start:\n{log[-1000:]}")
            time.sleep(0.02)

    def add_object(self, obj: Json) -> None:
        if obj["kind"] == "Namespace":  # deleting one needs a controller, so it is overwritten
            with contextlib.suppress(ApiError):
                self.plane.create(obj)
            self.plane.request("PUT", get_object_path(obj), obj)
            return
        self.plane.create(obj)
        self.loaded_objects.append(obj)
        if "deletionTimestamp" in obj["metadata"]:  # with no kubelet, it stays terminating
            self.plane.request("DELETE", f"{get_object_path(obj)}?gracePeriodSeconds=3600")

    def remove_object(self, obj: Json) -> None:
        with contextlib.suppress(ApiError):  # a victim may already be deleted
            if obj["metadata"].get("finalizers") or obj["kind"] == "ResourceClaim":
                self.plane.request("PATCH", get_object_path(obj), {"metadata": {"finalizers": None}})
            self.plane.request("DELETE", f"{get_object_path(obj)}?gracePeriodSeconds=0&propagationPolicy=Background")

    def explain_pod(self, pod: Json) -> Json:
        """Create `pod`, return its scheduling result, and delete it. Victims and bound volumes are not restored."""
        previous_claims = {get_key(claim): claim for claim in self._list_claims()}
        self._submit_pod(pod)
        log, deadline = "", time.monotonic() + TIMEOUT_SECONDS
        while True:
            current_pod = self.plane.request("GET", get_object_path(pod))
            log += self._read_new_log_lines()
            selected_nodes = dict(SELECTED_NODE_PATTERN.findall(log) + PRE_BIND_DEFECT_PATTERN.findall(log))
            node = current_pod["spec"].get("nodeName") or selected_nodes.get(get_key(pod))
            failures = [
                condition for condition in current_pod["status"].get("conditions", []) if condition["status"] == "False"
            ]
            failures = [condition for condition in failures if PRE_BIND_DEFECT not in condition.get("message", "")]
            if not pod["spec"].get("schedulingGates"):
                failures = [condition for condition in failures if condition["reason"] != "SchedulingGated"]
            if (
                not node
                and not failures
                and get_nominated_node(current_pod)
                and self._is_waiting_for_devices(current_pod)
            ):
                node = get_nominated_node(current_pod)
            if node or failures:
                break
            if time.monotonic() > deadline:
                raise TimeoutError(f"no scheduling result for {get_key(pod)}:\n{log[-1000:]}")
            time.sleep(0.01)
        # A second attempt may follow at once, because the first changed the nomination or deallocated a claim.
        first_failure = next((match for match in FAILURE_PATTERN.finditer(log) if match[1] == get_key(pod)), None)
        messages = [json.loads(first_failure[2])] if first_failure else [failure["message"] for failure in failures]
        node = None if first_failure else node
        scores: dict[str, dict[str, int]] = defaultdict(dict)
        for name, plugin, scored_node, score in SCORE_PATTERN.findall("" if first_failure else log):
            if name == get_key(pod):
                scores[scored_node].update({plugin: int(score)} if int(score) else {})
        totals = {name: sum(plugin_scores.values()) for name, plugin_scores in scores.items()} or (
            {node: 0} if node else {}
        )
        victims = self._list_victims(log) if failures and get_nominated_node(current_pod) else None
        allocations = (
            summarize_allocations(self._list_reserved_claims(current_pod))
            if node and PRE_BIND_DEFECT not in log
            else {}
        )
        may_write_claims = self.has_devices and bool(node or DEALLOCATION_MESSAGE in log)
        self.has_pending_writes = may_write_claims and bool(first_failure or not current_pod["spec"].get("nodeName"))
        self.plane.delete(pod)
        self._restore_claims(previous_claims)
        time.sleep(CACHE_SYNC_SECONDS)
        return {
            "feasible": sorted(totals),
            "scores": dict(sorted(scores.items())),
            "best": sorted(name for name, total in totals.items() if total == max(totals.values())),
            "message": messages[0] if messages else None,
            "preemption": {"node": get_nominated_node(current_pod), "victims": victims} if victims else None,
        } | ({"devices": {"node": node, "allocations": allocations}} if allocations else {})

    def bind_pod(self, pod: Json, node_name: str) -> None:
        """Add `pod` to `node_name`. With devices kube-scheduler must bind it, because only that allocates claims."""
        constraint = {"nodeSelector": {HOSTNAME_LABEL: node_name}} if self.has_devices else {"nodeName": node_name}
        self.add_object({**pod, "spec": {**pod["spec"], **constraint}})
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not self.plane.request("GET", get_object_path(pod))["spec"].get("nodeName"):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{get_key(pod)} was not bound to {node_name}")
            time.sleep(0.01)
        time.sleep(CACHE_SYNC_SECONDS)
        self._read_new_log_lines()

    def record_results(self, objects: list[Json], config: Json | None = None) -> dict[str, Json]:
        """Return, by pod key, the result of scheduling each pending pod alone against the rest of `objects`."""
        cluster, pods = [obj for obj in objects if not is_pending(obj)], list(filter(is_pending, objects))
        has_delayed_binding = any(obj.get("volumeBindingMode") == "WaitForFirstConsumer" for obj in cluster)
        results, needs_reload = {}, True
        for pod in pods:
            if needs_reload:
                self.load_cluster(cluster, config)
            # A gate keeps a nominated pod unscheduled. The scheduler records the nomination on the status update.
            nominated_pods = [
                add_scheduling_gate(other) for other in pods if other is not pod and get_nominated_node(other)
            ]
            for nominated_pod in nominated_pods:
                self.plane.create(nominated_pod)
            result = results[get_key(pod)] = self.explain_pod(pod)
            for nominated_pod in nominated_pods:
                self.plane.delete(nominated_pod)
            has_bound_volumes = has_delayed_binding and result["feasible"]
            needs_reload = bool(result["preemption"] or has_bound_volumes or self.has_pending_writes)
        return results

    def _submit_pod(self, pod: Json) -> None:
        """Create `pod`. If it needs a status, or claims that reference its uid, it is gated until they are written."""
        claims = [obj for obj in self.loaded_objects if get_owner_pod_key(obj) == get_key(pod)]
        if not claims and not get_nominated_node(pod):
            self.plane.create(pod)
            return
        uid = self.plane.create(add_scheduling_gate(pod))["metadata"]["uid"]
        for claim in claims:
            owners = [{**owner, "uid": uid} for owner in claim["metadata"]["ownerReferences"]]
            self.plane.request("PATCH", get_object_path(claim), {"metadata": {"ownerReferences": owners}})
        time.sleep(CACHE_SYNC_SECONDS)
        self.plane.request("PATCH", get_object_path(pod), {"spec": {"schedulingGates": None}})

    def _has_loaded(self, kind: str) -> bool:
        return any(obj["kind"] == kind for obj in self.loaded_objects)

    def _list_claims(self) -> list[Json]:
        claims = self.plane.request("GET", CLAIMS_PATH)["items"] if self.has_devices else []
        return [{"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", **claim} for claim in claims]

    def _list_reserved_claims(self, pod: Json) -> list[Json]:
        return [
            claim
            for claim in self._list_claims()
            if any(consumer["uid"] == pod["metadata"]["uid"] for consumer in claim["status"].get("reservedFor", []))
        ]

    def _is_waiting_for_devices(self, pod: Json) -> bool:
        """Return whether PreBind has written the claims of `pod`, and now waits for their binding conditions."""
        claims = self._list_reserved_claims(pod)
        results = [result for claim in claims for result in claim["status"]["allocation"]["devices"].get("results", [])]
        if not any(result.get("bindingConditions") for result in results):
            return False
        time.sleep(CACHE_SYNC_SECONDS)  # for its other claims
        return True

    def _restore_claims(self, previous_claims: dict[str, Json]) -> None:
        """Undo each change since `previous_claims`. A claim whose allocation changed is deleted and created again."""
        originals = {get_key(obj): obj for obj in self.loaded_objects if obj["kind"] == "ResourceClaim"}
        for claim in self._list_claims():
            previous = previous_claims.get(get_key(claim))
            if previous is None or previous["status"].get("allocation") != claim["status"].get("allocation"):
                self.remove_object(claim)
                if get_key(claim) in originals:
                    self.plane.create(originals[get_key(claim)])
            elif previous["status"] != claim["status"]:
                patch = {"status": {"reservedFor": previous["status"].get("reservedFor")}}
                self.plane.request("PATCH", f"{get_object_path(claim)}/status", patch)

    def _list_victims(self, log: str) -> list[str]:
        """From 1.35 a victim that is already terminating gets no condition, and appears only in the `log`."""
        time.sleep(1)  # victims are deleted in the background
        marked_victims = {
            get_key(pod)
            for pod in self.plane.request("GET", "/api/v1/pods")["items"]
            if any(
                condition.get("message", "").endswith(PREEMPTION_MESSAGE)
                for condition in pod["status"].get("conditions", [])
            )
        }
        log = "".join(FAILURE_PATTERN.split(log + self._read_new_log_lines())[:4])  # up to the second failure
        return sorted(marked_victims.union(TERMINATING_VICTIM_PATTERN.findall(log)))

    def _read_new_log_lines(self) -> str:
        with (self.plane.dir / "scheduler.log").open("rb") as log:
            log.seek(self.log_offset)
            data = log.read()
        complete_lines = data[: data.rfind(b"\n") + 1]
        self.log_offset += len(complete_lines)
        return complete_lines.decode()
