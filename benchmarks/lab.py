"""Compare `berth up` with a real control plane: start-up time, memory, and a large `kubectl scale`.

    python -m benchmarks.lab [--nodes 5000] [--pods 10000] [--starts 3] [--seconds 110]

The real control plane is etcd, kube-apiserver, kube-scheduler and kube-controller-manager, with no kubelet. Its pods
per second are kube-scheduler's on the same nodes, from its first binding to its last, with the pods already created.
The lab is timed from the start of `kubectl scale` until the Deployment reports every pod Running and Ready, while a
second client keeps listing pods and nodes.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from threading import Event

from benchmarks.builders import build_workload, write_list
from benchmarks.timing import ResultTable, create_parser, measure_scheduler_throughput
from reference.control_plane import ControlPlane, ensure_binaries, read_peak_mib
from reference.workloads import generate_objects, generate_pod_spec
from tests.lab.harness import DEPLOYMENTS, NODES, PODS, Lab

WORKLOAD = "basic"
PROBE_PATHS = (f"{PODS}?limit=1", f"{NODES}?limit=50", f"{NODES}/node-00000")
SCALE_TIMEOUT_SECONDS = 600


def run_kubectl(kubeconfig, *arguments):
    environment = os.environ | {"KUBECONFIG": str(kubeconfig), "KUBECACHEDIR": str(kubeconfig.with_name("cache"))}
    subprocess.run([ensure_binaries() / "kubectl", *arguments], env=environment, check=True, capture_output=True)


def measure_control_plane_startup():
    """Return the seconds until `kubectl get nodes` succeeds, and the peak MiB by then."""
    start_time = time.monotonic()
    with ControlPlane() as plane:
        plane.start_scheduler()
        plane.start_controllers()
        run_kubectl(plane.kubeconfig, "get", "nodes")
        return time.monotonic() - start_time, sum(read_peak_mib(process.pid) for process in plane.processes.values())


def measure_lab_startup():
    """Return the seconds until `kubectl get nodes` succeeds, and the peak MiB by then."""
    start_time = time.monotonic()
    with Lab() as lab:
        run_kubectl(lab.kubeconfig, "get", "nodes")
        return time.monotonic() - start_time, read_peak_mib(lab.process.pid)


def measure_max_latency(lab, stop_event):
    connection, max_latency = lab.connect(), 0.0
    while not stop_event.wait(0.02):
        for path in PROBE_PATHS:
            start_time = time.monotonic()
            lab.send_request("GET", path, connection=connection).read()
            max_latency = max(max_latency, time.monotonic() - start_time)
    return max_latency


def measure_lab_scale_up(options):
    """Return the pods per second, and the maximum API latency during the scale-up."""
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor() as pool:
        dump_path = write_list(
            Path(directory, "nodes.json"), generate_objects(WORKLOAD, options.nodes, 0, options.seed)
        )
        with Lab("-c", dump_path) as lab:
            pod_spec = generate_pod_spec(WORKLOAD, "web", "web", random.Random(options.seed))
            lab.request_ok("POST", DEPLOYMENTS, build_workload("web", pod_spec, replicas=0))
            run_kubectl(lab.kubeconfig, "get", "deployments")
            stop_event = Event()
            latency_future, start_time = pool.submit(measure_max_latency, lab, stop_event), time.monotonic()
            try:
                run_kubectl(lab.kubeconfig, "scale", "deployment/web", f"--replicas={options.pods}")
                while lab.get_json(f"{DEPLOYMENTS}/web")["status"].get("readyReplicas") != options.pods:
                    if time.monotonic() > start_time + SCALE_TIMEOUT_SECONDS:
                        sys.exit("the pods do not all fit: increase --nodes")
                    time.sleep(0.02)
                seconds = time.monotonic() - start_time
            finally:
                stop_event.set()
            return options.pods / seconds, latency_future.result()


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=10000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--starts", type=int, default=3, help="start-ups of each cluster; the median is reported")
    parser.add_argument("--seconds", type=int, default=110, help="kube-scheduler's time limit")
    options = parser.parse_args()
    startups = [(*measure_control_plane_startup(), *measure_lab_startup()) for _ in range(options.starts)]
    real_seconds, real_mib, lab_seconds, lab_mib = map(median, zip(*startups, strict=True))
    real_rate = measure_scheduler_throughput(WORKLOAD, options)["pods_per_s"]
    lab_rate, max_latency = measure_lab_scale_up(options)
    table = ResultTable("Measure", "Real control plane", "berth up", "Ratio")
    table.print_row(
        "Start to first `kubectl get nodes`",
        f"{real_seconds:.2f} s",
        f"{lab_seconds:.2f} s",
        f"{real_seconds / lab_seconds:.1f}× faster",
    )
    table.print_row("Peak memory by then", f"{real_mib:.0f} MiB", f"{lab_mib:.0f} MiB", f"{lab_mib / real_mib:.0%}")
    label = f"Pods per second, {options.pods:,} pods on {options.nodes:,} nodes"
    table.print_row(label, f"{real_rate:,.0f}", f"{lab_rate:,.0f}", f"{lab_rate / real_rate:.1f}× faster")
    table.print_row("Maximum API latency meanwhile", "", f"{max_latency:.2f} s", "")


if __name__ == "__main__":
    main()
