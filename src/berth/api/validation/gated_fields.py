"""Validation of the pod fields and values that a feature gate enables."""

from berth.api.releases import Feature, KubernetesRelease
from berth.api.validation.field_errors import Field
from berth.api.validation.pods import find_pod_spec

_RESTART_POLICIES = ("Always", "Never", "OnFailure")
_COMPARISON_OPERATORS = ("Lt", "Gt")


def check_gated_fields(root: Field, release: KubernetesRelease) -> None:
    """Validate the pod spec of the document `root`, if any. The fields that `release` disables are already dropped."""
    if (pod_spec := find_pod_spec(root)) is not None:
        _check_pod_spec(pod_spec, release)


def _check_pod_spec(spec: Field, release: KubernetesRelease) -> None:
    for toleration in spec["tolerations"]:
        _check_toleration_operator(toleration["operator"], release)
    for container in (*spec["containers"], *spec["initContainers"]):
        _check_restart_rules(container, release)
        for variable in container["env"]:
            _check_env_source(variable["valueFrom"], release)


def _check_toleration_operator(operator: Field, release: KubernetesRelease) -> None:
    if operator.value in _COMPARISON_OPERATORS and Feature.KNOWS_TOLERATION_COMPARISONS in release:
        operator.report_error(
            "FieldValueNotSupported",
            f'Unsupported value: {operator.quote_value()}: supported values: "Equal", "Exists", "Lt", "Gt"',
            hint="Lt and Gt need the feature gate TaintTolerationComparisonOperators, which is off by default",
        )
    elif operator.value not in (None, "Equal", "Exists"):
        operator.report_unsupported(("Equal", "Exists"))


def _check_restart_rules(container: Field, release: KubernetesRelease) -> None:
    policy, rules = container["restartPolicy"], container["restartPolicyRules"]
    if rules.value and not policy.present:
        policy.report_required("must specify restartPolicy when restart rules are used")
    elif policy.present and policy.value not in _RESTART_POLICIES:
        policy.report_unsupported(_RESTART_POLICIES)
    actions = ("Restart", "RestartAllContainers") if Feature.RESTART_ALL_CONTAINERS in release else ("Restart",)
    for rule in rules:
        if rule["action"].value not in actions:
            rule["action"].with_value(rule["action"].value or "").report_unsupported(actions)


def _check_env_source(source: Field, release: KubernetesRelease) -> None:
    if source.value == {}:
        last_fields = ", `secretKeyRef` or `fileKeyRef`" if Feature.ENV_FILES in release else " or `secretKeyRef`"
        source.with_value("").report_invalid(
            f"must specify one of: `fieldRef`, `resourceFieldRef`, `configMapKeyRef`{last_fields}"
        )
