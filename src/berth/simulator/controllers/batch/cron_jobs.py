"""The CronJob controller: one run per CronJob in a simulation, and every scheduled run in the lab."""

from collections.abc import Mapping
from typing import Any, cast

import msgspec
from msgspec.structs import replace

from berth.api.codec import from_document
from berth.api.errors import InputError
from berth.api.meta.objects import Object, ObjectMeta, make_key
from berth.api.meta.timestamps import format_timestamp, parse_timestamp
from berth.api.types.workloads import CronJob, CronJobStatus, Job
from berth.api.well_known import SCHEDULED_TIMESTAMP_ANNOTATION
from berth.simulator.apiserver import operations
from berth.simulator.controller import Observer
from berth.simulator.controllers.batch.jobs import get_terminal_condition
from berth.simulator.controllers.pod_control import WorkloadController
from berth.simulator.controllers.replacement_backoff import CreateFailure
from berth.simulator.controllers.templates import build_controller_reference
from berth.simulator.state_tables import StateTable
from berth.simulator.store import Change
lazy from berth.simulator.controllers.batch.cron import get_next_schedule_time

STARTED_CRON_JOBS = StateTable[str, bool]("started_cron_jobs")  # by key


class CronJobController(WorkloadController[CronJob]):
    model = CronJob

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {**super().get_watches(), Job: self._observe_jobs}

    def _observe_jobs(self, changes: list[Change[Any]]) -> None:
        for old, new in changes:
            job: Any = new or old
            if (owner := job.metadata.controller) and owner.kind == CronJob.kind:
                self.dirty_keys[make_key(job.metadata.namespace, owner.name)] = None

    def sync_owner(self, owner: CronJob) -> None:
        if owner.metadata.deletion_timestamp:
            return
        last_schedule_time = owner.status.last_schedule_time
        if self.cluster.settings.real_time:
            self._prune_history(owner)
            if self._is_due(owner) and self._start_job(owner):
                last_schedule_time = format_timestamp(self.cluster.now)
                self.dirty_keys[owner.key] = None
        elif (
            not owner.spec.suspend and owner.key not in self.cluster.state[STARTED_CRON_JOBS] and self._start_job(owner)
        ):
            self.cluster.state.set(STARTED_CRON_JOBS, owner.key, True)
            self.cluster.record_assumption("A CronJob counts as one run, immediately, regardless of its schedule.")
            last_schedule_time = format_timestamp(self.cluster.now)
        active = tuple(
            {
                "apiVersion": Job.group_version,
                "kind": Job.kind,
                "namespace": meta.namespace,
                "name": meta.name,
                "uid": meta.uid,
            }
            for meta in (job.metadata for job in self._list_jobs(owner) if not get_terminal_condition(job))
        )
        if (status := CronJobStatus(last_schedule_time, active)) != owner.status:
            self.store.put(replace(owner, status=status))

    def _is_due(self, owner: CronJob) -> bool:
        """Return whether a run of `owner` is due, or else set its timer. Several missed runs result in one."""
        start_time = owner.status.last_schedule_time or owner.metadata.creation_timestamp or self.cluster.timestamp
        try:
            next_time = (
                None
                if owner.spec.suspend
                else get_next_schedule_time(owner.spec.schedule, owner.spec.time_zone, parse_timestamp(start_time))
            )
        except InputError as error:
            self.record_event(owner, "UnparseableSchedule", str(error), warning=True)
            next_time = None
        is_due = next_time is not None and next_time <= self.cluster.now
        self.requeue_at(owner.key, None if is_due else next_time, background=True)
        return is_due

    def _start_job(self, owner: CronJob) -> bool:
        """Create a Job according to the concurrencyPolicy of `owner`, and return whether one was created."""
        active_jobs = [job for job in self._list_jobs(owner) if not get_terminal_condition(job)]
        if active_jobs and owner.spec.concurrency_policy == "Forbid":
            return False
        for job in active_jobs if owner.spec.concurrency_policy == "Replace" else ():
            operations.delete_object(self.cluster, job)
        minute = int(self.cluster.now // 60)
        while self.store.get(Job, f"{owner.key}-{minute}"):
            minute += 1
        try:
            job = operations.create_object(
                self.cluster, _build_job(owner, f"{owner.metadata.name}-{minute}", self.cluster.timestamp)
            )
        except operations.StatusError as error:
            self.record_event(owner, "FailedCreate", f"Error creating job: {error.message}", warning=True)
            return self.record_create_failure(owner, CreateFailure.from_error(error))
        self.record_event(owner, "SuccessfulCreate", f"Created job {job.metadata.name}")
        return True

    def _prune_history(self, owner: CronJob) -> None:
        spec, jobs = owner.spec, self._list_jobs(owner)
        for condition_type, limit in (
            ("Complete", spec.successful_jobs_history_limit),
            ("Failed", spec.failed_jobs_history_limit),
        ):
            finished_jobs = [
                job
                for job in reversed(jobs)
                if (terminal := get_terminal_condition(job)) and terminal.type == condition_type
            ]
            for job in finished_jobs[max(limit, 0) :]:
                operations.delete_object(self.cluster, job)

    def _list_jobs(self, owner: CronJob) -> list[Job]:
        """Return the Jobs of `owner`, oldest first."""
        jobs = self.store.list_owned(Job, owner.metadata.uid)
        return sorted(jobs, key=lambda job: (job.metadata.creation_timestamp or "", job.key))


def _build_job(owner: CronJob, name: str, now: str) -> Job:
    template = msgspec.json.decode(owner.spec.job_template)
    job = cast(
        Job,
        from_document(
            (template if isinstance(template, dict) else {}) | {"apiVersion": Job.group_version, "kind": Job.kind}
        ),
    )
    annotations = job.metadata.annotations | {SCHEDULED_TIMESTAMP_ANNOTATION: now}
    job.metadata = ObjectMeta(
        name, owner.metadata.namespace, "", job.metadata.labels, annotations, (build_controller_reference(owner),)
    )
    return job
