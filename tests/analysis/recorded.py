"""The recorded clusters that have an unschedulable pod."""

import gzip
import json

from berth.analysis.inputs import Inputs
from berth.analysis.why.explanation import run_why
from berth.api.patch.patches import apply_merge_patch
from berth.scheduler.config import API_VERSION, KIND
from reference.oracle import get_key, is_pending
from tests.paths import ROOT

CONTEXT = "reference"  # of the reference control plane's kubeconfig
CASES = ROOT / "reference" / "cases"


def iter_unschedulable_cases():
    for path in sorted(CASES.glob("*.jsonl.gz")):
        for case in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()):
            if pod_keys := [pod_key for pod_key, expected in case["expected"].items() if not expected["feasible"]]:
                yield case | {"stuck": pod_keys}


def build_input_options(case, objects=None):
    config = case["config"] and {"apiVersion": API_VERSION, "kind": KIND, **case["config"]}
    return {
        "cluster": {"apiVersion": "v1", "kind": "List", "items": objects or case["objects"]},
        "scheduler_config": config,
    }


def mark_lab_nodes(objects):
    """Return `objects` with their nodes marked as virtual, because only a lab gets a command that adds a node."""
    patch = {"metadata": {"resourceVersion": "1"}, "status": {"nodeInfo": {"osImage": "berth virtual node"}}}
    return [apply_merge_patch(document, patch) if document["kind"] == "Node" else document for document in objects]


def find_case_fixes(case):
    inputs = Inputs(**build_input_options(case, mark_lab_nodes(case["objects"])), context=CONTEXT)
    explanations = {explanation.key: explanation for explanation in run_why(inputs, None).pods}
    return {pod_key: explanations[pod_key].fixes for pod_key in case["stuck"]}


def drop_other_pending_pods(objects, pod_key):
    """Return `objects` without the unbound pods other than `pod_key`, keeping those that have a nominated node."""
    return [
        document
        for document in objects
        if not is_pending(document) or get_key(document) == pod_key or "status" in document
    ]
