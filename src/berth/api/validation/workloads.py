"""Validation of the kinds that create pods from a template."""

import msgspec

from berth.api.meta.selectors import LabelSelector, compile_selector
from berth.api.validation import formats
from berth.api.validation.field_errors import Field
from berth.api.validation.metadata import check_labels, check_selector
from berth.api.validation.pods import check_template
from berth.api.validation.storage import check_claim_spec
from berth.api.well_known import LEGACY_CONTROLLER_UID_LABEL, LEGACY_JOB_NAME_LABEL

_NON_NEGATIVE_FIELDS = (
    "replicas", "minReadySeconds", "revisionHistoryLimit", "progressDeadlineSeconds", "parallelism", "completions",
    "backoffLimit", "activeDeadlineSeconds", "ttlSecondsAfterFinished", "startingDeadlineSeconds",
    "successfulJobsHistoryLimit", "failedJobsHistoryLimit",
)  # fmt: skip


def check_count_or_percentage(field: Field, *, max_100_percent: bool) -> int | None:
    """Validate `field`, and return its count or percentage; None if it is absent or malformed."""
    if not isinstance(field.value, str):
        field.check_non_negative()
        return int(field.value) if field.present else None
    if messages := formats.validate_percentage(field.value):
        field.report_invalid(messages[0], "a number of pods is written without quotes" if field.value.isdigit() else "")
        return None
    percent = int(field.value[:-1])
    if max_100_percent and percent > 100:
        field.report_invalid("must not be greater than 100%")
    return percent


def _check_non_negative_fields(spec: Field) -> None:
    for name in _NON_NEGATIVE_FIELDS:
        spec[name].check_non_negative()


def _check_selector_matches_template(spec: Field) -> None:
    selector, labels = spec["selector"], spec["template"]["metadata"]["labels"]
    error_count = len(selector.errors)
    check_selector(selector)
    if len(selector.errors) == error_count and not _matches_labels(selector, labels.value or {}):
        labels.report_invalid(
            "`selector` does not match template `labels`", "the template needs every label that spec.selector asks for"
        )


def _matches_labels(selector: Field, labels: dict[str, str]) -> bool:
    return compile_selector(msgspec.convert(selector.value, LabelSelector)).matches(labels)


def _check_controller_spec(spec: Field, kind: str) -> None:
    """Validate the fields that Deployments, ReplicaSets, StatefulSets and DaemonSets have in common."""
    _check_non_negative_fields(spec)
    if not spec["selector"].present:
        spec["selector"].report_required(hint="add spec.selector.matchLabels with the labels of the template")
    elif not spec["selector"].value:
        spec["selector"].report_invalid(f"empty selector is invalid for {kind.lower()}")
    else:
        _check_selector_matches_template(spec)
    check_template(spec["template"])
    pod_spec = spec["template"]["spec"]
    if pod_spec["restartPolicy"].value in ("Never", "OnFailure"):
        pod_spec["restartPolicy"].report_unsupported(("Always",))
    if pod_spec["activeDeadlineSeconds"].present:
        pod_spec["activeDeadlineSeconds"].report_forbidden(f"activeDeadlineSeconds in {kind} is not Supported")


def _check_deployment(deployment: Field) -> None:
    spec = deployment["spec"]
    _check_controller_spec(spec, "Deployment")
    rolling_update = spec["strategy"]["rollingUpdate"]
    if spec["strategy"]["type"].value == "Recreate" and rolling_update.present:
        rolling_update.report_forbidden("may not be specified when strategy `type` is 'Recreate'")
    unavailable = check_count_or_percentage(rolling_update["maxUnavailable"], max_100_percent=True)
    if check_count_or_percentage(rolling_update["maxSurge"], max_100_percent=False) == 0 == unavailable:
        rolling_update["maxUnavailable"].report_invalid("may not be 0 when `maxSurge` is 0")
    if spec["progressDeadlineSeconds"].value <= (spec["minReadySeconds"].value or 0):
        spec["progressDeadlineSeconds"].report_invalid("must be greater than minReadySeconds")


def _check_replica_set(replica_set: Field) -> None:
    _check_controller_spec(replica_set["spec"], "ReplicaSet")


def _check_replication_controller(controller: Field) -> None:
    spec = controller["spec"]
    if spec["selector"].check_required() and spec["template"].check_required():
        check_labels(spec["selector"])
        normalized_spec = spec.value | {"selector": {"matchLabels": spec["selector"].value}}
        _check_controller_spec(spec.with_value(normalized_spec), "ReplicationController")


def _check_daemon_set(daemon_set: Field) -> None:
    spec = daemon_set["spec"]
    _check_controller_spec(spec, "DaemonSet")
    if spec["updateStrategy"]["type"].value != "RollingUpdate":
        return
    rolling_update = spec["updateStrategy"]["rollingUpdate"]
    unavailable = check_count_or_percentage(rolling_update["maxUnavailable"], max_100_percent=True)
    surge = check_count_or_percentage(rolling_update["maxSurge"], max_100_percent=True)
    if surge and unavailable:
        rolling_update["maxSurge"].report_invalid("may not be set when maxUnavailable is non-zero")
    elif surge == 0 == unavailable:
        rolling_update["maxUnavailable"].report_required("cannot be 0 when maxSurge is 0")


def _check_stateful_set(stateful_set: Field) -> None:
    spec = stateful_set["spec"]
    _check_controller_spec(spec.with_value(_with_claim_volumes(spec)), "StatefulSet")
    if spec["serviceName"].value:
        spec["serviceName"].report_format_errors(formats.validate_dns_label(spec["serviceName"].value))
    spec["ordinals"]["start"].check_non_negative()
    rolling_update = spec["updateStrategy"]["rollingUpdate"]
    rolling_update["partition"].check_non_negative()
    if check_count_or_percentage(rolling_update["maxUnavailable"], max_100_percent=True) == 0:
        rolling_update["maxUnavailable"].report_invalid("cannot be 0")
    if rolling_update.present and spec["updateStrategy"]["type"].value == "OnDelete":
        rolling_update.report_invalid("only allowed for updateStrategy 'RollingUpdate'")
    for policy in (spec["persistentVolumeClaimRetentionPolicy"][name] for name in ("whenDeleted", "whenScaled")):
        if policy.value not in ("Retain", "Delete"):
            policy.report_unsupported(("Retain", "Delete"))
    for claim in spec["volumeClaimTemplates"]:
        check_claim_spec(claim["spec"])


def _with_claim_volumes(spec: Field) -> object:
    """Return the StatefulSet `spec` with a volume for each claim template, replacing any volume of the same name."""
    claim_names = {name for claim in spec["volumeClaimTemplates"] if (name := claim["metadata"]["name"].value)}
    pod_spec = spec["template"]["spec"]
    volumes = [volume.value for volume in pod_spec["volumes"] if volume["name"].value not in claim_names]
    volumes += [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in sorted(claim_names)]
    return spec.value | {"template": spec["template"].value | {"spec": pod_spec.value | {"volumes": volumes}}}


def _check_job_spec(spec: Field) -> None:
    _check_non_negative_fields(spec)
    check_template(spec["template"])
    restart_policy = spec["template"]["spec"]["restartPolicy"]
    if restart_policy.value == "Always":
        restart_policy.report_required('valid values: "OnFailure", "Never"', "a Job's pods must be allowed to end")
    elif restart_policy.value == "OnFailure" and spec["podFailurePolicy"].present:
        restart_policy.report_invalid('only "Never" is supported when podFailurePolicy is specified')
    for rule in spec["podFailurePolicy"]["rules"]:
        rule["action"].check_required('valid values: ["Count" "FailIndex" "FailJob" "Ignore"]')
        if rule["onExitCodes"].present == rule["onPodConditions"].present:
            rule.report_invalid("specifying one of OnExitCodes and OnPodConditions is required")
    if spec["completionMode"].value == "Indexed" and not spec["completions"].present and spec["parallelism"].present:
        spec["completions"].report_required("when completion mode is Indexed")


def _check_job(job: Field) -> None:
    spec, name = job["spec"], job["metadata"]["name"]
    _check_job_spec(spec)
    if spec["completionMode"].value == "Indexed" and spec["completions"].value and name.value:
        last_hostname = f"{name.value}-{spec['completions'].value - 1}"
        if formats.validate_dns_label(last_hostname):
            name.report_invalid(f"will not able to create pod with invalid DNS label: {last_hostname}")
    if not spec["manualSelector"].value:
        if len(name.value or "") > 63:
            name.report_invalid("must be no more than 63 characters", "a Job's name becomes a label of its pods")
        if not all(
            key.endswith((LEGACY_CONTROLLER_UID_LABEL, LEGACY_JOB_NAME_LABEL))
            for key, _ in spec["selector"]["matchLabels"].items()
        ):
            spec["selector"].report_invalid("`selector` not auto-generated", "remove it: a Job makes its own")
    elif spec["selector"].present:
        _check_selector_matches_template(spec)
    else:
        spec["selector"].report_required()


def _check_cron_job(cron_job: Field) -> None:
    spec, name = cron_job["spec"], cron_job["metadata"]["name"]
    if len(name.value or "") > 52:
        name.report_invalid("must be no more than 52 characters")
    _check_non_negative_fields(spec)
    schedule = spec["schedule"]
    if schedule.check_required() and "@" not in schedule.value and "TZ=" not in schedule.value:
        parts = schedule.value.split()
        if len(parts) != 5:
            schedule.report_invalid(f"expected exactly 5 fields, found {len(parts)}: [{' '.join(parts)}]")
    _check_job_spec(spec["jobTemplate"]["spec"])


VALIDATORS = {
    "Deployment": _check_deployment,
    "ReplicaSet": _check_replica_set,
    "ReplicationController": _check_replication_controller,
    "DaemonSet": _check_daemon_set,
    "StatefulSet": _check_stateful_set,
    "Job": _check_job,
    "CronJob": _check_cron_job,
}
