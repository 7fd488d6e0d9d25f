"""The Job controller: creates pods until enough have succeeded or too many have failed."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice, repeat
from typing import Any

from msgspec.structs import replace

from berth.api.backoff import compute_backoff
from berth.api.codec import decode_template
from berth.api.meta.objects import Condition, OwnerReference, find_condition, with_condition
from berth.api.meta.timestamps import parse_timestamp
from berth.api.releases import Feature
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.api.types.workloads import Job, JobSpec, JobStatus
from berth.api.well_known import JOB_COMPLETION_INDEX
from berth.simulator.apiserver import operations
from berth.simulator.controllers.batch import job_policies
from berth.simulator.controllers.owned_pods import IndexedWorkloadController, OwnedPodIndex
from berth.simulator.controllers.replacement_backoff import REPLACEMENT_FAILURES
from berth.simulator.controllers.templates import build_pod
from berth.simulator.kubelet import pod_status
from berth.simulator.kubelet.node_liveness import is_node_down
from berth.simulator.state_tables import StateTable
from berth.simulator.store import Change, Store

# The uids of the Jobs that failed in the simulation, not before it.
FAILED_JOBS = StateTable[str, bool]("failed_jobs", get_owner_uid=lambda uid, _: uid)
# (controller, pod uid) of each pod whose termination is not yet in its Job's status.
_UNCOUNTED_PODS = StateTable[tuple[OwnerReference | None, str], bool](
    "uncounted_job_pods", get_owner_uid=lambda key, _: key[0].uid if key[0] else key[1]
)
# Job uid to (failures since the last success, time of the last failure).
_FAILURE_COUNTS = StateTable[str, tuple[int, float]]("job_failure_counts", get_owner_uid=lambda uid, _: uid)
_BUILT_IN_CONTROLLER = "kubernetes.io/job-controller"
_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 10, 600
_MAX_SIMULATED_BACKOFF_LIMIT = 32  # above it, MAX_CONSECUTIVE_FAILURES ends the retries, as for other owners
type _JobResult = tuple[str, str, str]  # the condition's type, reason and message
_COMPLETE: _JobResult = ("Complete", "CompletionsReached", "Reached expected number of succeeded pods")
_INTERIM_CONDITIONS = {"Complete": "SuccessCriteriaMet", "Failed": "FailureTarget"}  # by terminal condition


def get_terminal_condition(job: Job) -> Condition | None:
    """Return the Complete or Failed condition of `job`, or None if it has not finished."""
    for job_condition in job.status.conditions:
        if job_condition.type in ("Complete", "Failed") and job_condition.status == "True":
            return job_condition
    return None


class JobPods(OwnedPodIndex):
    def __init__(self, owner: Job, store: Store) -> None:
        super().__init__(owner, store)
        self.active: dict[str, Pod] = {}
        self.ready_count = self.terminating_count = self.restart_count = 0
        self.active_by_index: Counter[int | None] = Counter()  # active pod count by completion index
        self.terminated: list[tuple[Pod, bool]] = []  # (pod, whether it was removed), since the last sync
        self.removed: dict[str, Pod] = {}  # by uid: the last stored value of each pod removed since the last sync

    def refresh(self) -> None:
        super().refresh()
        self.removed.clear()

    def on_pod_change(self, old: Pod | None, new: Pod | None) -> None:
        for pod, delta in ((old, -1), (new, 1)):
            if pod is not None and pod.is_active:
                if delta > 0:
                    self.active[pod.key] = pod
                else:
                    del self.active[pod.key]
                self.ready_count += delta * pod.ready
                self.restart_count += delta * sum(
                    container.restart_count for container in pod.status.container_statuses
                )
                self.active_by_index[job_policies.get_completion_index(pod)] += delta
            elif pod is not None and not pod.finished:
                self.terminating_count += delta
        if new is None and old is not None:
            self.terminated.append((self.removed.get(old.metadata.uid, old), True))
        elif new is not None and not new.is_active:
            self.terminated.append((new, False))


class JobController(IndexedWorkloadController[Job, JobPods]):
    model = Job

    def _observe_pods(self, changes: list[Change[Any]]) -> None:
        """Also record the last state of each removed pod, which upstream's tracking finalizer preserves."""
        super()._observe_pods(changes)
        for old, new in changes if self.pod_indexes else ():
            if (
                new is None
                and old
                and (owner := old.metadata.controller)
                and (pod_index := self.pod_indexes.get(owner.uid))
            ):
                pod_index.removed[old.metadata.uid] = old

    def sync_owner(self, owner: Job) -> None:
        if (manager := owner.spec.managed_by) not in (None, _BUILT_IN_CONTROLLER):
            self.cluster.record_assumption(f"Job {owner.key} is managed by {manager}, which berth does not model.")
        elif terminal_condition := get_terminal_condition(owner):
            self.drop_pod_index(owner)
            self._expire_job(owner, terminal_condition)
        elif not owner.metadata.deletion_timestamp:
            self._sync_unfinished(owner)

    def _sync_unfinished(self, job: Job) -> None:
        status, pod_index = replace(job.status), self.pod_indexes.get(job.metadata.uid)
        if pod_index is None:
            pod_index = self.pod_indexes[job.metadata.uid] = JobPods(job, self.store)
        pod_index.refresh()
        if job.metadata.uid not in self.cluster.state[_FAILURE_COUNTS]:
            self._start_tracking(job, pod_index, status)
        self._update_suspended_condition(job, status)
        policy_result = self._count_terminated_pods(job, pod_index, status)
        result = _get_interim_result(status) or policy_result or self._find_result(job, pod_index, status)
        self.requeue_at(job.key, None if result else _get_deadline(job.spec, status), background=True)
        desired_count = 0 if result or job.spec.suspend else _count_desired_pods(job.spec, status, pod_index)
        self._scale_pods(job, pod_index, status, desired_count)
        status.active, status.ready = (0, 0) if result else (len(pod_index.active), pod_index.ready_count)
        status.terminating = pod_index.terminating_count
        if result:
            condition_type, reason, message = result
            if _get_interim_result(status) is None:
                interim = Condition(
                    _INTERIM_CONDITIONS[condition_type], "True", reason, message, self.cluster.timestamp
                )
                status.conditions = with_condition(status.conditions, interim)
            if not pod_index.active and not pod_index.terminating_count:
                self._finish_job(job, status, result)
        if status != job.status:
            self.store.put(replace(job, status=status))

    def _start_tracking(self, job: Job, pod_index: JobPods, status: JobStatus) -> None:
        """Start tracking `job`. If it has a status, its terminated input pods are assumed to be counted there."""
        self.cluster.state.set(_FAILURE_COUNTS, job.metadata.uid, (0, 0.0))
        if job.spec.success_policy or job.spec.backoff_limit_per_index is not None:
            self.cluster.record_assumption(
                f"Job {job.key} is simulated without its successPolicy or backoffLimitPerIndex."
            )
        for pod in pod_index.pods.values():
            if pod.is_active or not (status.start_time or status.succeeded or status.failed):
                self.cluster.state.set(_UNCOUNTED_PODS, _get_tracking_key(pod), True)
                if not pod.is_active:
                    pod_index.terminated.append((pod, False))

    def _update_suspended_condition(self, job: Job, status: JobStatus) -> None:
        old_condition, now = find_condition(status.conditions, "Suspended"), self.cluster.timestamp
        if job.spec.suspend != (old_condition is not None and old_condition.status == "True"):
            action = "suspended" if job.spec.suspend else "resumed"
            new_condition = Condition("Suspended", str(job.spec.suspend), f"Job{action.title()}", f"Job {action}", now)
            status.conditions = with_condition(status.conditions, new_condition)
            if not job.spec.suspend or Feature.MUTABLE_SUSPENDED_JOBS in self.cluster.release:
                status.start_time = None
        if not job.spec.suspend:
            status.start_time = status.start_time or now

    def _count_terminated_pods(self, job: Job, pod_index: JobPods, status: JobStatus) -> _JobResult | None:
        """Add terminated pods to `status`. Return the Job's result if one matches a FailJob rule."""
        state, uid, result = self.cluster.state, job.metadata.uid, None
        completed_indexes = []
        for pod, is_removed in pod_index.terminated:
            is_countable = is_removed or pod.finished or not _waits_for_termination(job.spec)
            if not is_countable or _get_tracking_key(pod) not in state[_UNCOUNTED_PODS]:
                continue
            state.delete(_UNCOUNTED_PODS, _get_tracking_key(pod))
            if pod.status.phase == "Succeeded":
                status.succeeded += 1
                completed_indexes.append(job_policies.get_completion_index(pod))
                state.set(_FAILURE_COUNTS, uid, (0, 0.0))
                continue
            action = self._get_failure_action(job, pod)
            state.set(_FAILURE_COUNTS, uid, (state[_FAILURE_COUNTS][uid][0] + 1, self.cluster.now))
            status.failed += action != "Ignore"
            if action == "FailJob":
                result = ("Failed", "PodFailurePolicy", f"Pod {pod.key} matches a FailJob rule")
            if action != "Ignore" and job.spec.backoff_limit <= _MAX_SIMULATED_BACKOFF_LIMIT:
                state.delete(REPLACEMENT_FAILURES, (uid, ""))
        pod_index.terminated.clear()
        if completed_indexes and job.spec.completion_mode == "Indexed":
            ranges = job_policies.merge_indexes(
                _get_completed_indexes(status), (index for index in completed_indexes if index is not None)
            )
            status.completed_indexes, status.succeeded = job_policies.format_indexes(ranges), sum(map(len, ranges))
        return result

    def _get_failure_action(self, job: Job, pod: Pod) -> str:
        """Return the podFailurePolicy action for `pod`.

        A deleted pod has exit codes only if its containers had started and its kubelet is up to report them.
        """
        policy, cluster = job.spec.pod_failure_policy, self.cluster
        was_running = policy is not None and pod.status.phase == "Running"
        if not was_running or self.store.get(Node, pod.node) is None or is_node_down(cluster, pod.node):
            return job_policies.get_failure_action(policy, pod)
        after_sigkill, after_sigterm = (
            job_policies.get_failure_action(policy, pod_status.terminate_containers(pod, cluster.timestamp, exit_code))
            for exit_code in (pod_status.SIGKILL_EXIT_CODE, pod_status.SIGTERM_EXIT_CODE)
        )
        if after_sigkill != after_sigterm:
            cluster.record_assumption(
                f"A deleted pod of Job {job.key} exits with code {pod_status.SIGKILL_EXIT_CODE} (SIGKILL), "
                f"for which the podFailurePolicy action is {after_sigkill}. "
                f"For {pod_status.SIGTERM_EXIT_CODE} (SIGTERM) it is {after_sigterm}."
            )
        return after_sigkill

    def _find_result(self, job: Job, pod_index: JobPods, status: JobStatus) -> _JobResult | None:
        spec = job.spec
        counts_restarts = pod_index.restart_count and decode_template(spec.template).spec.restart_policy == "OnFailure"
        if status.failed > spec.backoff_limit or (counts_restarts and pod_index.restart_count >= spec.backoff_limit):
            return ("Failed", "BackoffLimitExceeded", "Job has reached the specified backoff limit")
        if (deadline := _get_deadline(spec, status)) is not None and self.cluster.now >= deadline:
            return ("Failed", "DeadlineExceeded", "Job was active longer than specified deadline")
        completions = _get_completions(spec)
        has_enough_successes = status.succeeded >= (1 if completions is None else completions)
        return _COMPLETE if has_enough_successes and not pod_index.active else None

    def _scale_pods(self, job: Job, pod_index: JobPods, status: JobStatus, desired_count: int) -> None:
        state, missing_count = self.cluster.state, desired_count - len(pod_index.active)
        if missing_count < 0:
            deletion_order = sorted(pod_index.active.values(), key=lambda pod: (bool(pod.node), pod.ready, pod.key))
            for pod in deletion_order[:-missing_count]:
                state.delete(_UNCOUNTED_PODS, _get_tracking_key(pod))
                self.delete_pod(job, pod)
        missing_count -= pod_index.terminating_count if _waits_for_termination(job.spec) else 0
        if missing_count <= 0:
            return
        failure_count, last_failure_time = state[_FAILURE_COUNTS][job.metadata.uid]
        retry_time = last_failure_time + compute_backoff(failure_count, _INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS)
        if self.cluster.now < retry_time:
            self.requeue_at(job.key, retry_time)
        else:
            self.create_pods(job, islice(_generate_pods(job, pod_index, status), missing_count))

    def handle_created_pod(self, pod: Pod) -> None:
        self.cluster.state.set(_UNCOUNTED_PODS, _get_tracking_key(pod), True)

    def _finish_job(self, job: Job, status: JobStatus, result: _JobResult) -> None:
        condition_type, reason, message = result
        now, has_succeeded = self.cluster.timestamp, condition_type == "Complete"
        status.conditions = with_condition(status.conditions, Condition(condition_type, "True", reason, message, now))
        if has_succeeded:
            status.completion_time = now
            self.record_event(job, "Completed", "Job completed")
        else:
            self.cluster.state.set(FAILED_JOBS, job.metadata.uid, True)
            self.record_event(job, reason, message, warning=True)
        self.cluster.state.delete(_FAILURE_COUNTS, job.metadata.uid)
        self.dirty_keys[job.key] = None

    def _expire_job(self, job: Job, terminal_condition: Condition) -> None:
        """Apply ttlSecondsAfterFinished in real-time mode. A simulation keeps finished Jobs for its report."""
        self.requeue_at(job.key, None)
        if self.cluster.settings.real_time and (ttl := job.spec.ttl_seconds_after_finished) is not None:
            expiry_time = ttl + parse_timestamp(terminal_condition.last_transition_time or self.cluster.timestamp)
            if self.cluster.now >= expiry_time:
                operations.delete_object(self.cluster, job)
            else:
                self.requeue_at(job.key, expiry_time, background=True)


def _get_interim_result(status: JobStatus) -> _JobResult | None:
    """Return the result in an interim condition of `status`. It becomes terminal once no pod is terminating."""
    for terminal_type, interim_type in _INTERIM_CONDITIONS.items():
        if (interim := find_condition(status.conditions, interim_type)) and interim.status == "True":
            return terminal_type, interim.reason, interim.message
    return None


def _get_tracking_key(pod: Pod) -> tuple[OwnerReference | None, str]:
    return pod.metadata.controller, pod.metadata.uid


def _get_completions(spec: JobSpec) -> int | None:
    return 1 if spec.completions is None and spec.parallelism is None else spec.completions


def _count_desired_pods(spec: JobSpec, status: JobStatus, pod_index: JobPods) -> int:
    parallelism, completions = max(1 if spec.parallelism is None else spec.parallelism, 0), _get_completions(spec)
    if completions is None:
        return len(pod_index.active) if status.succeeded else parallelism
    return max(min(parallelism, completions - status.succeeded), 0)


def _get_deadline(spec: JobSpec, status: JobStatus) -> float | None:
    if spec.active_deadline_seconds is None or not status.start_time or spec.suspend:
        return None
    return parse_timestamp(status.start_time) + spec.active_deadline_seconds


def _waits_for_termination(spec: JobSpec) -> bool:
    """Return whether a terminating pod is neither counted nor replaced until it has stopped."""
    return spec.pod_failure_policy is not None or spec.pod_replacement_policy == "Failed"


def _get_completed_indexes(status: JobStatus) -> job_policies.Ranges:
    return job_policies.merge_indexes(job_policies.parse_indexes(status.completed_indexes), ())


def _generate_pods(job: Job, pod_index: JobPods, status: JobStatus) -> Iterator[Pod]:
    template = decode_template(job.spec.template)
    if job.spec.completion_mode != "Indexed":
        yield from repeat(build_pod(template, job))
    for index in job_policies.iter_missing_indexes(_get_completed_indexes(status), _get_completions(job.spec) or 0):
        if not pod_index.active_by_index[index]:
            name, index_label = f"{job.metadata.name}-{index}", {JOB_COMPLETION_INDEX: str(index)}
            pod = build_pod(template, job, labels=index_label, spec=replace(template.spec, hostname=name))
            pod.metadata.generate_name = f"{name}-"
            pod.metadata.annotations = template.metadata.annotations | index_label
            yield pod
