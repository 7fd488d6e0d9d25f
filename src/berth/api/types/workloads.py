"""The kinds that own pods. Templates remain raw JSON until `codec.decode_template` decodes them."""

from msgspec import Raw, field

from berth.api.meta.objects import EMPTY_JSON, ApiStruct, Condition, Json, Labels, Object, make_serialized_default
from berth.api.meta.selectors import LabelSelector

type IntOrPercent = int | str


class RollingUpdate(ApiStruct):
    max_surge: IntOrPercent | None = None
    max_unavailable: IntOrPercent | None = None
    partition: int = 0


class Strategy(ApiStruct):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate | None = None


class ReplicaSetSpec(ApiStruct):
    replicas: int = make_serialized_default(1)
    selector: LabelSelector | None = None
    template: Raw = EMPTY_JSON
    min_ready_seconds: int = 0


class ReplicaSetStatus(ApiStruct):
    replicas: int = make_serialized_default(0)
    fully_labeled_replicas: int = 0
    ready_replicas: int = 0
    available_replicas: int = 0
    observed_generation: int = 0
    conditions: tuple[Condition, ...] = ()
    terminating_replicas: int | None = None  # never set for a ReplicationController


class ReplicaSet(Object):
    group_version = "apps/v1"

    spec: ReplicaSetSpec = field(default_factory=ReplicaSetSpec)
    status: ReplicaSetStatus = field(default_factory=ReplicaSetStatus)


class ReplicationControllerSpec(ApiStruct):
    replicas: int = make_serialized_default(1)
    selector: Labels = {}
    template: Raw = EMPTY_JSON
    min_ready_seconds: int = 0


class ReplicationController(Object):
    spec: ReplicationControllerSpec = field(default_factory=ReplicationControllerSpec)
    status: ReplicaSetStatus = field(default_factory=ReplicaSetStatus)


class DeploymentSpec(ReplicaSetSpec):
    strategy: Strategy = field(default_factory=Strategy)
    paused: bool = False
    progress_deadline_seconds: int = 600
    revision_history_limit: int = 10


class DeploymentStatus(ApiStruct):
    replicas: int = 0
    updated_replicas: int = 0
    ready_replicas: int = 0
    available_replicas: int = 0
    unavailable_replicas: int = 0
    observed_generation: int = 0
    collision_count: int | None = None
    conditions: tuple[Condition, ...] = ()
    terminating_replicas: int | None = None


class Deployment(Object):
    group_version = "apps/v1"

    spec: DeploymentSpec = field(default_factory=DeploymentSpec)
    status: DeploymentStatus = field(default_factory=DeploymentStatus)


class Ordinals(ApiStruct):
    start: int = 0


class ClaimRetention(ApiStruct):
    when_deleted: str = "Retain"
    when_scaled: str = "Retain"


class StatefulSetSpec(ReplicaSetSpec):
    service_name: str = ""
    pod_management_policy: str = "OrderedReady"
    update_strategy: Strategy = field(default_factory=Strategy)
    ordinals: Ordinals | None = None
    volume_claim_templates: tuple[Raw, ...] = ()
    persistent_volume_claim_retention_policy: ClaimRetention | None = None
    revision_history_limit: int = 10


class StatefulSetStatus(ApiStruct):
    replicas: int = make_serialized_default(0)
    ready_replicas: int = 0
    available_replicas: int = make_serialized_default(0)
    current_replicas: int = 0
    updated_replicas: int = 0
    current_revision: str = ""
    update_revision: str = ""
    observed_generation: int = 0


class StatefulSet(Object):
    group_version = "apps/v1"

    spec: StatefulSetSpec = field(default_factory=StatefulSetSpec)
    status: StatefulSetStatus = field(default_factory=StatefulSetStatus)


class DaemonSetSpec(ApiStruct):
    selector: LabelSelector | None = None
    template: Raw = EMPTY_JSON
    min_ready_seconds: int = 0
    update_strategy: Strategy = field(default_factory=Strategy)
    revision_history_limit: int = 10


class DaemonSetStatus(ApiStruct):
    desired_number_scheduled: int = make_serialized_default(0)
    current_number_scheduled: int = make_serialized_default(0)
    number_misscheduled: int = make_serialized_default(0)
    number_ready: int = make_serialized_default(0)
    number_available: int = 0
    number_unavailable: int = 0
    updated_number_scheduled: int = 0
    observed_generation: int = 0


class DaemonSet(Object):
    group_version = "apps/v1"

    spec: DaemonSetSpec = field(default_factory=DaemonSetSpec)
    status: DaemonSetStatus = field(default_factory=DaemonSetStatus)


class ControllerRevision(Object):
    group_version = "apps/v1"

    revision: int = make_serialized_default(0)
    data: Raw = EMPTY_JSON


class JobSpec(ApiStruct):
    selector: LabelSelector | None = None
    manual_selector: bool | None = None
    template: Raw = EMPTY_JSON
    parallelism: int | None = None
    completions: int | None = None
    completion_mode: str = "NonIndexed"
    backoff_limit: int = 6
    active_deadline_seconds: int | None = None
    ttl_seconds_after_finished: int | None = None
    suspend: bool = False
    backoff_limit_per_index: int | None = None
    success_policy: Json | None = None
    pod_failure_policy: Json | None = None
    pod_replacement_policy: str | None = None
    managed_by: str | None = None


class JobStatus(ApiStruct):
    active: int = 0
    ready: int | None = None
    terminating: int | None = None
    succeeded: int = 0
    failed: int = 0
    completed_indexes: str = ""
    start_time: str | None = None
    completion_time: str | None = None
    conditions: tuple[Condition, ...] = ()


class Job(Object):
    group_version = "batch/v1"

    spec: JobSpec = field(default_factory=JobSpec)
    status: JobStatus = field(default_factory=JobStatus)


class CronJobSpec(ApiStruct):
    schedule: str = ""
    time_zone: str | None = None
    job_template: Raw = EMPTY_JSON
    suspend: bool = False
    concurrency_policy: str = "Allow"
    successful_jobs_history_limit: int = 3
    failed_jobs_history_limit: int = 1


class CronJobStatus(ApiStruct):
    last_schedule_time: str | None = None
    active: tuple[Json, ...] = ()


class CronJob(Object):
    group_version = "batch/v1"

    spec: CronJobSpec = field(default_factory=CronJobSpec)
    status: CronJobStatus = field(default_factory=CronJobStatus)
