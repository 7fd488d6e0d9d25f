"""Validation of taints, tolerations, affinity and topology spread constraints."""

from berth.api.types.affinity import PREFERRED, REQUIRED
from berth.api.validation import formats
from berth.api.validation.field_errors import Field
from berth.api.validation.metadata import check_label_values, check_labels, check_requirement, check_selector

_NODE_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")


def check_scheduling_fields(spec: Field) -> None:
    check_labels(spec["nodeSelector"])
    check_tolerations(spec["tolerations"])
    _check_node_affinity(spec["affinity"]["nodeAffinity"])
    _check_pod_affinity(spec["affinity"]["podAffinity"])
    _check_pod_affinity(spec["affinity"]["podAntiAffinity"])
    _check_spread(spec["topologySpreadConstraints"])
    gates: set[str] = set()
    for gate in spec["schedulingGates"]:
        name = gate.with_value(gate["name"].value)
        name.report_format_errors(formats.validate_qualified_name(name.value))
        name.check_unique(gates)


def check_taints(taints: Field) -> None:
    seen = set()
    for taint in taints:
        key, value, effect = taint["key"], taint["value"], taint["effect"]
        key.report_format_errors(formats.validate_qualified_name(key.value))
        value.report_format_errors(formats.validate_label_value(value.value or ""))
        effect.check_required()
        if (key.value, effect.value) in seen:
            taint.report_error("FieldValueDuplicate", "Duplicate value", "taints must be unique by key and effect pair")
        seen.add((key.value, effect.value))


def check_tolerations(tolerations: Field) -> None:
    for toleration in tolerations:
        key, effect = toleration["key"], toleration["effect"]
        operator, value = (
            toleration["operator"].with_value(toleration["operator"].value or ""),
            toleration["value"].value,
        )
        if key.value:
            key.report_format_errors(formats.validate_qualified_name(key.value))
        elif operator.value != "Exists":
            operator.report_invalid(
                'operator must be Exists when `key` is empty, which means "match all values and all keys"'
            )
        if toleration["tolerationSeconds"].present and effect.value != "NoExecute":
            effect.with_value(effect.value or "").report_invalid(
                "effect must be 'NoExecute' when `tolerationSeconds` is set"
            )
        if value and operator.value == "Exists":
            operator.with_value(value).report_invalid("value must be empty when `operator` is 'Exists'")
        elif value:
            operator.with_value(value).report_format_errors(formats.validate_label_value(value))


def check_node_selector(selector: Field) -> None:
    if selector.present:
        selector["nodeSelectorTerms"].check_required("must have at least one node selector term")
    for term in selector["nodeSelectorTerms"]:
        _check_node_term(term)
        for requirement in term["matchExpressions"]:
            check_label_values(requirement["values"])


def _check_node_affinity(affinity: Field) -> None:
    check_node_selector(affinity[REQUIRED])
    for preferred_term in affinity[PREFERRED]:
        _check_weight(preferred_term["weight"])
        _check_node_term(preferred_term["preference"])


def _check_node_term(term: Field) -> None:
    for requirement in term["matchExpressions"]:
        check_requirement(requirement, _NODE_OPERATORS)
    for requirement in term["matchFields"]:
        if requirement["operator"].value not in ("In", "NotIn"):
            requirement["operator"].report_invalid("not a valid selector operator")
        elif len(requirement["values"].value or ()) != 1:
            requirement["values"].report_required(
                "must be only one value when `operator` is 'In' or 'NotIn' for node field selector"
            )
        if requirement["key"].value != "metadata.name":
            requirement["key"].report_invalid("not a valid field selector key", "the only one is metadata.name")
        for name in requirement["values"]:
            name.report_format_errors(formats.validate_dns_subdomain(name.value))


def _check_pod_affinity(affinity: Field) -> None:
    for term in affinity[REQUIRED]:
        _check_pod_term(term)
    for preferred in affinity[PREFERRED]:
        _check_weight(preferred["weight"])
        _check_pod_term(preferred["podAffinityTerm"])


def _check_pod_term(term: Field) -> None:
    check_selector(term["labelSelector"])
    check_selector(term["namespaceSelector"])
    for namespace in term["namespaces"]:
        term["namespace"].with_value(namespace.value).report_format_errors(formats.validate_dns_label(namespace.value))
    _check_label_keys(term["matchLabelKeys"], term["labelSelector"])
    _check_label_keys(term["mismatchLabelKeys"], term["labelSelector"])
    mismatch_keys = set(term["mismatchLabelKeys"].value or ())
    for key in term["matchLabelKeys"]:
        if key.value in mismatch_keys:
            key.report_invalid("exists in both matchLabelKeys and mismatchLabelKeys")
    if term["topologyKey"].check_required("can not be empty"):
        term["topologyKey"].report_format_errors(formats.validate_qualified_name(term["topologyKey"].value))


def _check_label_keys(keys: Field, selector: Field) -> None:
    if keys.value and not selector.present:
        keys.report_forbidden("must not be specified when labelSelector is not set")
    for key in keys:
        key.report_format_errors(formats.validate_qualified_name(key.value))


def _check_weight(weight: Field) -> None:
    if not 1 <= weight.value <= 100:
        weight.report_invalid("must be in the range 1-100")


def _check_spread(constraints: Field) -> None:
    seen: set[str] = set()
    for constraint in constraints:
        key, action, min_domains = constraint["topologyKey"], constraint["whenUnsatisfiable"], constraint["minDomains"]
        for number in (constraint["maxSkew"], min_domains):
            if number.present and number.value <= 0:
                number.report_invalid("must be greater than zero")
        key.check_required("can not be empty")
        if not action.value:
            action.report_unsupported(("DoNotSchedule", "ScheduleAnyway"))
        if min_domains.present and action.value != "DoNotSchedule":
            min_domains.report_invalid(
                f"can only use minDomains if whenUnsatisfiable=DoNotSchedule, not {action.value}"
            )
        constraint["{topologyKey, whenUnsatisfiable}"].with_value(f"{{{key.value}, {action.value}}}").check_unique(seen)
        check_selector(constraint["labelSelector"])
        _check_label_keys(constraint["matchLabelKeys"], constraint["labelSelector"])
