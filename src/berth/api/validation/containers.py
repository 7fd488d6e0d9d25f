"""Validation of containers: names, ports, probes, environment variables and volume mounts."""

from berth.api.validation import formats
from berth.api.validation.field_errors import Field
from berth.api.validation.resources import check_requirements

_PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
_HANDLERS = ("exec", "httpGet", "tcpSocket", "grpc")
_PROBE_INTEGER_FIELDS = (
    "initialDelaySeconds",
    "timeoutSeconds",
    "periodSeconds",
    "successThreshold",
    "failureThreshold",
)


def check_containers(spec: Field) -> None:
    spec["containers"].check_required()
    volumes = {volume["name"].value for volume in spec["volumes"]}
    names: set[str] = set()
    for container in (*spec["containers"], *spec["initContainers"]):
        if container["name"].check_required():
            container["name"].report_format_errors(formats.validate_dns_label(container["name"].value))
            container["name"].check_unique(names)
        container["image"].check_required()
        check_requirements(container["resources"])
        _check_ports(container["ports"])
        _check_env(container["env"])
        _check_env_from(container["envFrom"])
        _check_mounts(container["volumeMounts"], volumes)
        for probe in _PROBES:
            _check_probe(container[probe])
    _check_host_ports(list(spec["containers"]))
    for container in spec["initContainers"]:
        _check_init_container(container)
    for container in spec["containers"]:
        for port in container["ports"] if spec["hostNetwork"].value else ():
            if port["hostPort"].value not in (None, port["containerPort"].value):
                port["hostPort"].report_invalid("must match `containerPort` when `hostNetwork` is true")


def _check_init_container(container: Field) -> None:
    _check_host_ports([container])  # init containers run sequentially
    for name in ("lifecycle", *_PROBES):
        if container[name].present and container["restartPolicy"].value != "Always":
            container[name].report_forbidden("may not be set for init containers without restartPolicy=Always")


def _check_ports(ports: Field) -> None:
    names: set[str] = set()
    for port in ports:
        if port["name"].value:
            port["name"].report_format_errors(formats.validate_port_name(port["name"].value))
            port["name"].check_unique(names)
        if port["containerPort"].check_required():
            port["containerPort"].check_range(1, 65535)
        port["hostPort"].check_range(1, 65535)


def _check_host_ports(containers: list[Field]) -> None:
    used_addresses: set[str] = set()
    for container in containers:
        for port in container["ports"]:
            if number := port["hostPort"].value:
                address = f"{port['protocol'].value}/{port['hostIP'].value or ''}/{number}"
                port["hostPort"].with_value(address).check_unique(used_addresses)


def _check_env(variables: Field) -> None:
    for variable in variables:
        variable["name"].check_required()
        source = variable["valueFrom"]
        if source.value and variable["value"].value:
            source.with_value("").report_invalid("may not be specified when `value` is not empty")
        for reference in (source["configMapKeyRef"], source["secretKeyRef"]):
            if reference.present:
                name = reference["name"].value or ""
                reference["name"].with_value(name).report_format_errors(formats.validate_dns_subdomain(name))
                if reference["key"].check_required():
                    reference["key"].report_format_errors(formats.validate_config_key(reference["key"].value))


def _check_env_from(sources: Field) -> None:
    for source in sources:
        references = [source[name] for name in ("configMapRef", "secretRef") if source[name].present]
        if not references:
            sources.with_value("").report_invalid("must specify one of: `configMapRef` or `secretRef`")
        for reference in references:
            reference["name"].check_required()


def _check_mounts(mounts: Field, volumes: set[str]) -> None:
    paths = set()
    for mount in mounts:
        if mount["name"].check_required() and mount["name"].value not in volumes:
            mount["name"].report_not_found(volumes)
        if mount["mountPath"].check_required() and mount["mountPath"].value in paths:
            mount["mountPath"].report_invalid("must be unique")
        paths.add(mount["mountPath"].value)


def _check_probe(probe: Field) -> None:
    if not probe.present:
        return
    handlers = [probe[name] for name in _HANDLERS if probe[name].present]
    if not handlers:
        probe.report_required("must specify a handler type")
    for extra_handler in handlers[1:]:
        extra_handler.report_forbidden("may not specify more than 1 handler type")
    for name in _HANDLERS[1:]:
        if probe[name].present:
            number = probe[name]["port"].value or 0
            probe[name]["port"].with_value(number).report_format_errors(formats.validate_port(number))
    for name in _PROBE_INTEGER_FIELDS:
        probe[name].check_non_negative()
    if probe.path[-1] != "readinessProbe" and probe["successThreshold"].value != 1:
        probe["successThreshold"].report_invalid("must be 1")
