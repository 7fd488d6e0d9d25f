"""Validation of Services."""

from berth.api.validation import formats
from berth.api.validation.field_errors import Field
from berth.api.validation.metadata import check_labels


def _check_service(service: Field) -> None:
    spec = service["spec"]
    service_type, cluster_ip, external_name = spec["type"].value, spec["clusterIP"], spec["externalName"]
    check_labels(spec["selector"])
    _check_ports(spec["ports"], service_type)
    if service_type == "ExternalName":
        if external_name.check_required():
            external_name.report_format_errors(formats.validate_dns_subdomain(external_name.value.removesuffix(".")))
        if cluster_ip.value:
            cluster_ip.report_forbidden("may not be set for ExternalName services")
    elif cluster_ip.value == "None":
        if service_type in ("NodePort", "LoadBalancer"):
            cluster_ip.report_invalid(f"may not be set to 'None' for {service_type} services")
    else:
        spec["ports"].check_required()
    if service_type == "ClusterIP" and spec["externalTrafficPolicy"].value and not spec["externalIPs"].value:
        spec["externalTrafficPolicy"].report_invalid("may only be set for externally-accessible services")


def _check_ports(ports: Field, service_type: str) -> None:
    names: set[str] = set()
    numbers: set[str] = set()
    for port in ports:
        if port["name"].value:
            port["name"].report_format_errors(formats.validate_dns_label(port["name"].value))
            port["name"].check_unique(names)
        elif len(ports.value) > 1:
            port["name"].report_required(hint="each port needs a name when a Service has several")
        for name in ("port", "targetPort"):
            port[name].report_format_errors(formats.validate_port(port[name].value))
        if port["nodePort"].present and service_type == "ClusterIP":
            port["nodePort"].report_forbidden("may not be used when `type` is 'ClusterIP'")
        port.with_value(f"{port['port'].value}/{port['protocol'].value}").check_unique(numbers)


VALIDATORS = {"Service": _check_service}
