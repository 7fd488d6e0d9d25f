"""Compare berth with kube-scheduler. BERTH names the command (default: berth); control_plane.py selects the version.

python -m reference.parity check cases/*.jsonl.gz        recorded results against `berth why`; needs no control plane
python -m reference.parity record FAMILY,... FIRST LAST  record seeds FIRST..LAST as JSON lines on standard output
python -m reference.parity rerecord FILE                 the same for the clusters of a .jsonl.gz file
python -m reference.parity replay FILE                   each placement of `berth plan -c FILE` must score highest
"""

import gzip
import itertools
import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from reference.control_plane import DEFAULT_MINOR_VERSION, ControlPlane, Json
from reference.families import generate_cluster
from reference.oracle import Oracle, get_key, is_pending


def run_berth(
    subcommand: str, objects: list[Json], config: Json | None = None, version: str = DEFAULT_MINOR_VERSION
) -> Json:
    """Run `berth SUBCOMMAND` for `version` on `objects` with the scheduler `config`, and return its JSON output."""
    with tempfile.TemporaryDirectory() as directory:
        cluster_path, config_path = Path(directory, "cluster.json"), Path(directory, "config.json")
        cluster_path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        command = [*shlex.split(os.environ.get("BERTH", "berth")), subcommand, "-c", str(cluster_path), "-o", "json"]
        command += ["--kubernetes-version", version]
        if config:
            config_path.write_text(
                json.dumps(
                    {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", **config}
                )
            )
            command += ["--scheduler-config", str(config_path)]
        process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode not in (0, 1) or not process.stdout:
        raise RuntimeError(f"exit {process.returncode}: {process.stderr.strip()[-300:]}")
    return json.loads(process.stdout)


def normalize_result(result: Json) -> Json:
    """Return `result` sorted and without zero scores. With one feasible node, kube-scheduler scores nothing."""
    scores = result["scores"] if len(result["feasible"]) > 1 else {}
    preemption = result["preemption"]
    return {
        "feasible": sorted(result["feasible"]),
        "best": sorted(result["best"]),
        "message": result["message"],
        "scores": {
            node: {plugin: score for plugin, score in plugin_scores.items() if score}
            for node, plugin_scores in scores.items()
        },
        "preemption": preemption and [preemption["node"], sorted(preemption["victims"])],
    }


def get_case_version(case: Json) -> str:
    return case.get("version", DEFAULT_MINOR_VERSION)


def find_differences(case: Json) -> list[str]:
    """Return one message for each pod of `case` whose result from berth differs from the recorded one."""
    try:
        pods = run_berth("why", case["objects"], case["config"], get_case_version(case))["pods"]
        actual_results = {f"{pod['namespace']}/{pod['name']}": normalize_result(pod) for pod in pods}
    except (RuntimeError, OSError, ValueError, KeyError) as error:
        return [f"{case['name']} {pod}: {error!r}" for pod in case["expected"]]
    lines = []
    for pod, result in case["expected"].items():
        expected, actual = normalize_result(result), actual_results.get(pod, {})
        if mismatches := [field for field in expected if field not in actual or actual[field] != expected[field]]:
            field = mismatches[0]
            lines.append(f"{case['name']} {pod} {field}:\n  expected {expected[field]}\n  actual   {actual.get(field)}")
    return lines


def read_cases(path: str | Path) -> list[Json]:
    return [json.loads(line) for line in gzip.decompress(Path(path).read_bytes()).splitlines()]


def check_cases(*paths: str) -> bool:
    cases = [case for path in paths for case in read_cases(path)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        mismatches = [line for lines in pool.map(find_differences, cases) for line in lines]
    total = sum(len(case["expected"]) for case in cases)
    print(*mismatches[:10], f"{total - len(mismatches)} of {total} results agree with kube-scheduler", sep="\n")
    return total > 0 and not mismatches


def record_families(families: str, first_seed: str, last_seed: str) -> bool:
    with ControlPlane() as plane:
        oracle = Oracle(plane)
        for seed, family in itertools.product(range(int(first_seed), int(last_seed) + 1), families.split(",")):
            objects, config = generate_cluster(family, seed)
            write_case(oracle, {"name": f"{family}-{seed}", "config": config, "objects": objects})
    return True


def rerecord_cases(path: str) -> bool:
    with ControlPlane() as plane:
        oracle = Oracle(plane)
        for case in read_cases(path):
            write_case(oracle, case)
    return True


def write_case(oracle: Oracle, case: Json) -> None:
    expected = oracle.record_results(case["objects"], case["config"])
    print(
        json.dumps({**case, "version": oracle.plane.version, "expected": expected}, separators=(",", ":")), flush=True
    )


def find_replay_mismatches(oracle: Oracle, objects: list[Json], plan: Json) -> list[str]:
    """Return a message for each decision of `plan` that kube-scheduler would not make.

    `objects` must list every pending pod, and none may preempt, as in the inputs from workloads.py.
    """
    pending_pods, mismatches = {get_key(obj): obj for obj in objects if is_pending(obj)}, []
    oracle.load_cluster([obj for obj in objects if not is_pending(obj)])
    for placement in plan["placements"]:
        pod = pending_pods.pop(f"{placement['namespace']}/{placement['name']}")
        best_nodes = oracle.explain_pod(pod)["best"]
        if placement["node"] not in best_nodes:
            mismatches.append(
                f"{get_key(pod)} was placed on {placement['node']}, but the best nodes are {best_nodes[:5]}"
            )
        oracle.bind_pod(pod, placement["node"])
    messages = {f"{pod['namespace']}/{pod['name']}": pod["message"] for pod in plan["pending"]}
    for name, pod in pending_pods.items():
        if (message := oracle.explain_pod(pod)["message"]) is None or message != messages.get(name):
            expected, actual = message or "a node", messages.get(name)
            mismatches.append(f"{name} was left pending:\n  expected {expected}\n  actual   {actual}")
    return mismatches


def replay_plan(path: str) -> bool:
    objects = json.loads(Path(path).read_text())["items"]
    total = sum(map(is_pending, objects))
    with ControlPlane() as plane:
        mismatches = find_replay_mismatches(Oracle(plane), objects, run_berth("plan", objects, version=plane.version))
    print(*mismatches[:10], f"{total - len(mismatches)} of {total} placements agree with kube-scheduler", sep="\n")
    return total > 0 and not mismatches


if __name__ == "__main__":
    subcommands = {"check": check_cases, "record": record_families, "rerecord": rerecord_cases, "replay": replay_plan}
    if len(sys.argv) < 3 or sys.argv[1] not in subcommands:
        sys.exit(__doc__)
    sys.exit(0 if subcommands[sys.argv[1]](*sys.argv[2:]) else 1)
