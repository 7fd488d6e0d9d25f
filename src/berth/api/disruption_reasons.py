"""The reasons that Kubernetes records when it disrupts a pod."""

# Values of `reason` in a DisruptionTarget condition.
PREEMPTION_BY_SCHEDULER = "PreemptionByScheduler"
DELETION_BY_TAINT_MANAGER = "DeletionByTaintManager"
DELETION_BY_DEVICE_TAINT_MANAGER = "DeletionByDeviceTaintManager"
EVICTION_BY_EVICTION_API = "EvictionByEvictionAPI"
TERMINATION_BY_KUBELET = "TerminationByKubelet"

PREEMPTED_EVENT_REASON = "Preempted"  # of the Event that the scheduler records for a victim
