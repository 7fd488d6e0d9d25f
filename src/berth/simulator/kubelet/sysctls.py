"""The kubelet's sysctl allowlist. No API object holds `allowedUnsafeSysctls`, so it is inferred from input pods."""

from berth.api.types.pods import Pod
from berth.simulator.cluster import Cluster
from berth.simulator.kubelet import pod_status
from berth.simulator.state_tables import StateTable

FORBIDDEN_REASON = "SysctlForbidden"
SAFE_SYSCTLS = frozenset({
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
})  # fmt: skip

_ALLOWED_SYSCTLS = StateTable[tuple[str, str], None]("allowed_sysctls")  # by (node, sysctl); the node "" means any node
# By node: the unsafe sysctls of each pod that its kubelet rejected.
_REJECTED_SYSCTLS = StateTable[str, tuple[tuple[str, ...], ...]]("rejected_sysctls")
_ADVICE = "Add it to the kubelet's allowedUnsafeSysctls or, if it is already there, list a pod that runs with it in -c."
_SWAP_SEPARATORS = str.maketrans("./", "/.")


def record_sysctl_evidence(cluster: Cluster, pod: Pod) -> None:
    """Record what a bound input pod shows about its kubelet's allowlist. The record outlives the pod."""
    state, names = cluster.state, _get_unsafe_sysctls(pod)
    if pod.status.reason == FORBIDDEN_REASON:
        state.set(_REJECTED_SYSCTLS, pod.node, (*state[_REJECTED_SYSCTLS].get(pod.node, ()), tuple(names)))
    elif pod.status.container_statuses or pod.status.phase == "Running" or pod_status.is_unreported(pod):
        for name in names:
            state.set(_ALLOWED_SYSCTLS, (pod.node, name), None)
            state.set(_ALLOWED_SYSCTLS, ("", name), None)


def check_sysctls(cluster: Cluster, pod: Pod) -> tuple[str, str] | None:
    """Return the reason and message with which the pod's kubelet rejects it, or None if it allows every sysctl."""
    allowed_sysctls, names = cluster.state[_ALLOWED_SYSCTLS], _get_unsafe_sysctls(pod)
    unverified_names = [name for name in names if (pod.node, name) not in allowed_sysctls]
    was_rejected = any(
        rejected_names and set(rejected_names) <= set(names)
        for rejected_names in cluster.state[_REJECTED_SYSCTLS].get(pod.node, ())
    )
    for name in unverified_names:
        if was_rejected or ("", name) not in allowed_sysctls:
            assumption = f"No listed pod runs with the unsafe sysctl {name}, so no kubelet is assumed to allow it."
            if was_rejected:
                assumption = f"A kubelet rejected a listed pod with the sysctl {name}, and is assumed to forbid it."
            cluster.record_assumption(f"{assumption} {_ADVICE}")
            return FORBIDDEN_REASON, f'forbidden sysctl: "{name}" not allowlisted'
    for name in unverified_names:
        cluster.record_assumption(
            f"A listed pod runs with the unsafe sysctl {name}, so other kubelets are assumed to allow it."
        )
    return None


def _get_unsafe_sysctls(pod: Pod) -> list[str]:
    names = (_normalize_name(sysctl.name) for sysctl in pod.spec.security_context.sysctls)
    return [name for name in names if name not in SAFE_SYSCTLS]


def _normalize_name(name: str) -> str:
    """Return `name` with dots as separators. If its first separator is a slash, swap the two, as sysctl.d(5) does."""
    return name.translate(_SWAP_SEPARATORS) if "/" in name.partition(".")[0] else name
