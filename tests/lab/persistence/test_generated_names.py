"""Generated names in a lab that was started from a dump of another lab, which used the same name sequences."""

import json
from contextlib import closing

from berth.analysis.inputs import Inputs
from berth.api.codec import to_document
from berth.api.types.pods import Pod
from berth.lab.persistence.state_file import StateFile
from berth.lab.startup import start_engine
from tests.lab.harness import build_deployment


def start_cluster(inputs, state_path):
    with closing(StateFile(state_path)) as file:
        return start_engine(inputs, file, lambda _: None)[0].cluster


def get_pod_uids(cluster):
    return {key: pod.metadata.uid for key, pod in cluster.store.get_all(Pod).items()}


def test_scaling_up_after_a_restart_does_not_overwrite_the_dumps_pods(tmp_path):
    manifest_path, dump_path = tmp_path / "web.json", tmp_path / "dump.json"
    manifest_path.write_text(json.dumps(build_deployment("web", 5)))
    original = start_cluster(Inputs(files=manifest_path, nodes=("count=2",)), tmp_path / "original.db")
    dump_path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": [*map(to_document, original.store)]}))
    uids_before = get_pod_uids(start_cluster(Inputs(cluster=(dump_path,)), tmp_path / "copy.db"))
    manifest_path.write_text(json.dumps(build_deployment("web", 12)))
    uids_after = get_pod_uids(start_cluster(Inputs(files=manifest_path), tmp_path / "copy.db"))
    assert (len(uids_before), len(set(uids_after.values()))) == (5, 12)
    assert uids_before.items() <= uids_after.items()
