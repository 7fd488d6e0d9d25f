"""Convert the public "openb" GPU cluster trace into Nodes and Pods, as one Kubernetes List in JSON.

    python scripts/gpu_trace.py openb_node_list_all_node.csv openb_pod_list_default.csv > trace.json
    berth plan -c trace.json

The trace is from Weng et al., "Beware of Fragmentation", USENIX ATC 2023, and is published in the repository
hkust-adsl/kubernetes-scheduler-simulator. kube-scheduler cannot share a GPU, so a pod that used part of one requests
a whole one. Pods are listed in order of creation and none is deleted, unless --at selects a point in time.
"""

import argparse
import csv
import json
import sys
from pathlib import Path
from typing import Any

type Json = dict[str, Any]
type Row = dict[str, str]
GPU, MODEL = "nvidia.com/gpu", "nvidia.com/gpu.product"


def build_resources(row: Row, gpu_count: str) -> dict[str, str]:
    return {"cpu": f"{int(row['cpu_milli'])}m", "memory": f"{int(row['memory_mib'])}Mi"} | (
        {GPU: gpu_count} if int(gpu_count) else {}
    )


def build_node(row: Row) -> Json:
    resources = build_resources(row, row["gpu"]) | {"pods": "110"}
    labels = {"kubernetes.io/hostname": row["sn"]} | ({MODEL: row["model"]} if row["model"] else {})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": row["sn"], "labels": labels},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def build_pod(row: Row) -> Json:
    requests = build_resources(row, row["num_gpu"])
    resources = {"requests": requests} | ({"limits": {GPU: requests[GPU]}} if GPU in requests else {})
    spec: Json = {"containers": [{"name": "main", "image": "task:1", "resources": resources}]}
    if row["gpu_spec"]:
        model_requirement = {"key": MODEL, "operator": "In", "values": sorted(set(row["gpu_spec"].split("|")))}
        required = {"nodeSelectorTerms": [{"matchExpressions": [model_requirement]}]}
        spec["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    metadata = {"name": row["name"], "labels": {"qos": row["qos"]}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def read_rows(path: Path) -> list[Row]:
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines(), restval=""))


def convert_trace(node_rows: list[Row], pod_rows: list[Row], at_seconds: int | None = None) -> Json:
    if at_seconds is not None:
        pod_rows = [row for row in pod_rows if int(row["creation_time"]) <= at_seconds < int(row["deletion_time"])]
    sorted_rows = sorted(pod_rows, key=lambda row: int(row["creation_time"]))
    return {"apiVersion": "v1", "kind": "List", "items": [*map(build_node, node_rows), *map(build_pod, sorted_rows)]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nodes", type=Path, help="the CSV of nodes")
    parser.add_argument("pods", type=Path, help="the CSV of pods")
    parser.add_argument("--at", type=int, metavar="SECONDS", help="only the pods that exist at this time of the trace")
    options = parser.parse_args()
    try:
        document = convert_trace(read_rows(options.nodes), read_rows(options.pods), options.at)
    except KeyError as error:
        parser.error(f"the column {error} is missing; give the nodes first, then the pods")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    sys.stdout.write(json.dumps(document))


if __name__ == "__main__":
    main()
