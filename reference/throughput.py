"""Measure a live scheduler's throughput on a backlog of pending pods on the real control plane.

    python -m reference.throughput NAME [--nodes 5000] [--pods 10000] [--all-nodes]   # kube-scheduler, no rate limit
    python -m reference.throughput NAME -- berth run --scheduler-name default-scheduler   # any command

Prints one JSON line. The rate is measured from the first observed binding to the last. A command gets KUBECONFIG.
"""

import argparse
import json
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

from reference.control_plane import ControlPlane, read_peak_mib
from reference.workloads import DEVICE_WORKLOADS, WORKLOADS, add_size_options, generate_objects, with_default_size


def watch_binding_times(
    plane: ControlPlane, resource_version: str, pod_count: int, timeout_seconds: int
) -> list[float]:
    """Return the time at which each binding was observed, until `pod_count` pods are bound or the timeout expires."""
    connection, binding_times = plane.connect(), {}
    query = f"fieldSelector=spec.nodeName!%3D&resourceVersion={resource_version}&timeoutSeconds={timeout_seconds}"
    connection.request(
        "GET",
        f"/api/v1/pods?watch=1&{query}",
        headers={
            "Authorization": f"Bearer {plane.token}",
            "Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
        },
    )
    for line in connection.getresponse():
        binding_times.setdefault(json.loads(line)["object"]["metadata"]["name"], time.monotonic())
        if len(binding_times) == pod_count:
            break
    connection.close()
    return list(binding_times.values())


def create_claims(plane: ControlPlane, timeout_seconds: int = 900) -> None:
    """Run the resource claim controller until every pod has its claim, so that only the scheduler is measured."""
    plane.start_controllers("--kube-api-qps=5000", "--kube-api-burst=5000", names="resourceclaim-controller")
    deadline = time.monotonic() + timeout_seconds
    while not all("resourceClaimStatuses" in pod["status"] for pod in plane.request("GET", "/api/v1/pods")["items"]):
        if time.monotonic() > deadline:
            sys.exit("the claims were not created:\n" + (plane.dir / "controllers.log").read_text()[-2000:])
        time.sleep(3)
    plane.stop("controllers")


def get_api_cpu_seconds(plane: ControlPlane) -> float:
    return plane.get_cpu_seconds("apiserver") + plane.get_cpu_seconds("etcd")


def main() -> None:
    separator_index = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    command = sys.argv[separator_index + 1 :]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", choices=[*WORKLOADS, *DEVICE_WORKLOADS])
    add_size_options(parser)
    parser.add_argument("--seconds", type=int, default=110, help="stop early and report what was bound")
    parser.add_argument("--all-nodes", action="store_true", help="kube-scheduler scores every node, not a sample")
    options = parser.parse_args(sys.argv[1:separator_index])
    options = with_default_size(options, options.workload)

    with ControlPlane() as plane, ThreadPoolExecutor(4) as pool:
        inputs = generate_objects(options.workload, options.nodes, options.pods, options.seed)
        for _, batch in groupby(inputs, lambda obj: obj["kind"]):
            list(pool.map(plane.create, batch))
        if options.workload in DEVICE_WORKLOADS:
            create_claims(plane)
        resource_version = plane.request("GET", "/api/v1/pods?limit=1")["metadata"]["resourceVersion"]
        initial_api_cpu_seconds, start_time = get_api_cpu_seconds(plane), time.monotonic()
        if command:
            plane.start("scheduler", [shutil.which("env"), f"KUBECONFIG={plane.kubeconfig}", *command])
        else:
            plane.start_scheduler(percentageOfNodesToScore=100 if options.all_nodes else 0)
        binding_times = watch_binding_times(plane, resource_version, options.pods, options.seconds)
        if len(binding_times) < 2:
            sys.exit("nothing was bound:\n" + (plane.dir / "scheduler.log").read_text()[-2000:])
        api_cpu_seconds = get_api_cpu_seconds(plane) - initial_api_cpu_seconds
        events = plane.request("GET", "/api/v1/namespaces/default/events?limit=1")
        print(
            json.dumps(
                {
                    "workload": options.workload,
                    "bound": len(binding_times),
                    "pods": options.pods,
                    "events": len(events["items"]) + events["metadata"].get("remainingItemCount", 0),
                    "pods_per_s": round((len(binding_times) - 1) / (binding_times[-1] - binding_times[0]), 1),
                    "first_binding_s": round(binding_times[0] - start_time, 2),
                    "scheduler_cpu_s": plane.get_cpu_seconds("scheduler"),
                    "api_cpu_s": round(api_cpu_seconds, 2),
                    "scheduler_peak_mib": round(read_peak_mib(plane.processes["scheduler"].pid)),
                }
            )
        )


if __name__ == "__main__":
    main()
