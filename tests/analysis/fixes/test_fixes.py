import shlex
import subprocess

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import berth
from berth.analysis.fixes.candidates import GENERATORS
from berth.analysis.fixes.edits import generate_json_patch
from berth.analysis.fixes.finder import MAX_PLAN_WORKLOADS
from berth.analysis.inputs import Inputs
from berth.analysis.plan.simulation import run_plan
from berth.analysis.typos import find_key_correction
from berth.api.patch.patches import apply_json_patch
from berth.api.suggestions import find_typo_correction
from berth.report.drawing import draw
from berth.scheduler.framework.reasons import FailureCause
from tests.analysis.builders import (
    build_anti_affinity,
    build_claim_volume,
    build_cron_job,
    build_daemon_set,
    build_disruption_budget,
    build_job,
    build_node,
    build_object,
    build_quota,
    build_service,
    build_spread_constraint,
    build_stateful_set,
)
from tests.analysis.manifests import build_deployment, build_pod, build_priority_class

CONTROL_PLANE_TAINT = "node-role.kubernetes.io/control-plane:NoSchedule"
TWO_NODES = [build_node("n1", disk="ssd"), build_node("n2", zone="b", disk="hdd")]
FAST_CLASS = build_object(
    "storage.k8s.io/v1", "StorageClass", "fast", provisioner="x.io", volumeBindingMode="WaitForFirstConsumer"
)
SELECTOR_TYPO = {"nodeSelector": {"disk": "sdd"}}


def find_fixes(files, cluster):
    plan = berth.plan(files, cluster=cluster, runs=0)
    return (plan.waiting or plan.stuck)[0].fixes


def test_every_failure_cause_has_a_generator_or_is_listed_as_having_none():
    assert GENERATORS.keys() == set(FailureCause)
    causes_without_fix = {cause for cause, generator in GENERATORS.items() if generator is None}
    assert causes_without_fix == {FailureCause.SCHEDULER_AFFINITY, FailureCause.OTHER}


def test_a_generator_rejects_a_subject_of_another_type():
    with pytest.raises(TypeError, match="expected a failure subject of type Taint, got str"):
        GENERATORS[FailureCause.TAINT](None, None, "gpu")


def test_a_patch_reports_the_rollout_change_that_it_omits(tmp_path):
    (path := tmp_path / "web.yaml").write_text(yaml.safe_dump(build_deployment("web", 3, **build_anti_affinity("web"))))
    (fix,) = [fix for fix in find_fixes(path, TWO_NODES) if "preference" in fix.summary]
    assert ("maxUnavailable" in fix.command, "maxUnavailable" in fix.patch) == (True, False)
    assert fix.effects[-1] == "In the file, before it is applied, there is no need to set maxUnavailable: 2."


def test_patches_for_a_long_file_stop_at_the_write_budget(tmp_path, monkeypatch):
    monkeypatch.setattr("berth.analysis.fixes.finder.MAX_WRITES", 8000)
    (path := tmp_path / "pods.yaml").write_text(
        yaml.safe_dump_all(build_pod(f"p{index}", f"{5000 + index}m") for index in range(100))
    )
    has_patch = [
        bool(group.fixes[0].patch) for group in berth.plan(path, cluster=TWO_NODES, runs=0).waiting[:MAX_PLAN_WORKLOADS]
    ]
    assert 0 < sum(has_patch) <= 4


def build_case(case_id, files, cluster, expected_summary):
    return pytest.param(files, cluster, expected_summary, id=case_id)


@pytest.mark.parametrize(
    ("files", "cluster", "expected_summary"),
    [
        build_case(
            "a typo in a label",
            build_deployment("web", 2, **SELECTOR_TYPO),
            TWO_NODES,
            "Change nodeSelector disk=sdd to disk=ssd",
        ),
        build_case(
            "a label typo in a StatefulSet",
            build_stateful_set("web", 2, **SELECTOR_TYPO),
            TWO_NODES,
            "Change nodeSelector disk=sdd to disk=ssd",
        ),
        build_case(
            "a label typo in a Job",
            build_job("web", **SELECTOR_TYPO),
            TWO_NODES,
            "Change nodeSelector disk=sdd to disk=ssd",
        ),
        build_case(
            "a label typo in a CronJob",
            build_cron_job("web", **SELECTOR_TYPO),
            TWO_NODES,
            "Change nodeSelector disk=sdd to disk=ssd",
        ),
        build_case(
            "a typo in a topology key",
            build_deployment("web", 2, **build_spread_constraint("web", "zone")),
            TWO_NODES,
            "Change topologyKey zone to topology.kubernetes.io/zone",
        ),
        build_case(
            "a typo in a pod selector",
            [build_deployment("cache"), build_deployment("web", **build_anti_affinity("cahce", field="podAffinity"))],
            TWO_NODES,
            "Change app=cahce to app=cache in the pod affinity",
        ),
        build_case(
            "a taint",
            build_pod("p"),
            [build_node("n1", taints=["gpu=yes:NoSchedule"])],
            "Tolerate the taint gpu=yes:NoSchedule",
        ),
        build_case(
            "a toleration without its value",
            build_pod("p", tolerations=[{"key": "gpu"}]),
            [build_node("n1", taints=["gpu=yes:NoSchedule"])],
            "Correct the toleration of gpu to gpu=yes:NoSchedule",
        ),
        *(
            build_case(
                f"{field} over a LimitRange",
                build_deployment(
                    "web", containers=[{"name": "c", "image": "x", "resources": {field: {"memory": "2Gi"}}}]
                ),
                [
                    *TWO_NODES,
                    build_object(
                        "v1", "LimitRange", "l", spec={"limits": [{"type": "Container", "max": {"memory": "1Gi"}}]}
                    ),
                ],
                "Cap each container's memory at the LimitRange's 1Gi",
            )
            for field in ("requests", "limits")
        ),
        build_case(
            "resources that a quota requires",
            build_deployment(
                "web", containers=[{"name": "c", "image": "x", "resources": {"requests": {"memory": "1Gi"}}}]
            ),
            [*TWO_NODES, build_object("v1", "ResourceQuota", "q", spec={"hard": {"cpu": "9", "limits.memory": "9Gi"}})],
            "Set requests.cpu=100m on c, limits.memory=1Gi on c",
        ),
        build_case("a cordon", build_pod("p"), [build_node("n1", cordoned=True)], "Uncordon n1"),
        build_case(
            "a request is lowered to the free amount",
            [build_pod("a", "1300m"), build_pod("p", "3")],
            [build_node("n1")],
            "Lower the cpu request from 3 to 2700m",
        ),
        build_case(
            "a request is lowered until every replica fits",
            build_deployment("web", 3, "3"),
            [build_node("n1", "6")],
            "Lower the cpu request from 3 to 2, before it is applied",
        ),
        build_case(
            "a DaemonSet's request is lowered",
            build_daemon_set("agent", "5"),
            TWO_NODES,
            "Lower the cpu request from 5 to 4",
        ),
        build_case(
            "two failure reasons need two changes",
            build_pod("p", **SELECTOR_TYPO),
            [build_node("n1", taints=["a:NoSchedule"], disk="ssd")],
            "Tolerate the taint a:NoSchedule, and change nodeSelector disk=sdd to disk=ssd",
        ),
        build_case(
            "a tainted zone is excluded from the skew",
            build_deployment("web", 3, **build_spread_constraint("web")),
            [build_node("n1"), build_node("n2", zone="b", taints=["node.kubernetes.io/disk-pressure:NoSchedule"])],
            "Set nodeTaintsPolicy: Honor on the spread by topology.kubernetes.io/zone",
        ),
        build_case(
            "a missing claim",
            build_pod("p", **build_claim_volume("data")),
            [*TWO_NODES, FAST_CLASS],
            "Create the claim data of class fast",
        ),
        build_case(
            "a gate",
            build_pod("p", schedulingGates=[{"name": "a.io/b"}]),
            TWO_NODES,
            "Remove the scheduling gate a.io/b",
        ),
        build_case(
            "an unschedulable surge pod",
            build_deployment("web", 2, "200m", **build_anti_affinity("web")),
            [*TWO_NODES, build_deployment("web", 2, **build_anti_affinity("web"))],
            "Set maxUnavailable: 1",
        ),
        build_case(
            "a quota", build_deployment("web", 5), [*TWO_NODES, build_quota(pods="3")], "Raise the quota team to pods=5"
        ),
        build_case(
            "a typo in a class",
            build_deployment("web", priorityClassName="hihg"),
            [*TWO_NODES, build_priority_class("high", 9)],
            "Change priorityClassName hihg to high",
        ),
    ],
)
def test_the_least_invasive_fix_comes_first(files, cluster, expected_summary):
    assert find_fixes(files, cluster)[0].summary == expected_summary


@pytest.mark.parametrize("taint", [CONTROL_PLANE_TAINT, "node.kubernetes.io/disk-pressure:NoSchedule"])
def test_a_system_taint_is_not_tolerated_if_another_fix_exists(taint):
    fixes = find_fixes(build_pod("p", "6"), [build_node("c", "8", [taint]), build_node("n1")])
    assert fixes
    assert not any("tolerations" in fix.command for fix in fixes)


def test_the_control_plane_taint_is_tolerated_if_no_other_fix_exists():
    fixes = find_fixes(build_pod("p"), [build_node("c", "8", [CONTROL_PLANE_TAINT])])
    assert [fix.summary for fix in fixes] == [f"Tolerate the taint {CONTROL_PLANE_TAINT}"]


def test_a_rollout_that_exceeds_max_skew_gets_match_label_keys():
    old, new = (build_deployment("web", 3, cpu, **build_spread_constraint("web")) for cpu in ("500m", "600m"))
    nodes = [build_node("a1", "64"), build_node("a2", "64"), build_node("b1", zone="b"), build_node("c1", zone="c")]
    (finding,) = berth.plan(new, cluster=[*nodes, old]).skewed
    assert finding.fixes[0].summary.startswith("Set matchLabelKeys: [pod-template-hash]")


def test_an_unreachable_node_is_never_tolerated():
    unreachable_node = build_node("n1", taints=["node.kubernetes.io/unreachable:NoSchedule"])
    assert [fix.summary[:10] for fix in berth.why(cluster=[unreachable_node, build_pod("p")]).pods[0].fixes] == [
        "Add a node"
    ]


def test_adding_a_real_node_has_no_command():
    real_node = build_node("n1", "1")
    real_node["status"]["nodeInfo"] = {"kubeletVersion": "v1.34.0"}
    (added,) = (
        fix for fix in find_fixes(build_deployment("web", 2, "1"), [real_node]) if fix.summary.startswith("Add")
    )
    assert added.command == ""


def test_a_toleration_is_patched_in_and_a_selector_needs_a_new_pod():
    assert "replace" not in find_fixes(build_pod("p"), [build_node("n1", taints=["a:NoSchedule"])])[0].command
    assert find_fixes(build_pod("p", **SELECTOR_TYPO), TWO_NODES)[0].command.endswith(" replace --force -f -")


def test_commands_keep_the_context():
    plan = run_plan(Inputs(files=build_pod("p", **SELECTOR_TYPO), cluster=TWO_NODES, context="prod eu"))
    assert all(shlex.split(line)[1] == "--context=prod eu" for line in plan.waiting[0].fixes[0].command.splitlines())


def test_a_name_reaches_kubectl_as_one_argument(tmp_path):
    name = "a'; touch x; echo $(id) `id`"
    fix = berth.why(cluster=[build_node(name, cordoned=True), build_pod("p")]).pods[0].fixes[0]
    script = f"BERTH_CONTEXT=test; kubectl() {{ printf '%s\\n' \"$@\"; }}; {fix.command}"
    output = subprocess.run(["sh", "-c", script], cwd=tmp_path, capture_output=True, text=True).stdout
    assert output.splitlines() == ["--context=test", "uncordon", f"node/{name}"]


def test_the_search_stops_at_the_workload_limit_and_adds_a_note():
    plan = berth.plan(
        [build_pod(f"p{index}", f"{5000 + index}m") for index in range(MAX_PLAN_WORKLOADS + 2)], cluster=TWO_NODES
    )
    assert sum(bool(group.fixes) for group in plan.waiting) == MAX_PLAN_WORKLOADS
    assert f"{MAX_PLAN_WORKLOADS} of {MAX_PLAN_WORKLOADS + 2} workloads" in plan.notes[0]


@pytest.mark.parametrize("flow_style", [False, True, None])
@pytest.mark.parametrize(
    "workload",
    [
        build_deployment("web", 2, **SELECTOR_TYPO),
        build_deployment("web", 3, **build_anti_affinity("web")),
        build_deployment("web", 2, **build_spread_constraint("web", minDomains=5) | {"nodeSelector": {"disk": "ssd"}}),
        build_pod("p", "9", tolerations=[{"key": "x", "operator": "Exists"}]),
    ],
)
def test_each_patch_applies_to_its_file_and_fixes_the_plan(tmp_path, monkeypatch, workload, flow_style):
    monkeypatch.chdir(tmp_path)
    documents = (
        yaml.safe_dump(document, default_flow_style=flow_style)
        for document in (build_service("other", "web"), workload)
    )
    text = "# café\n" + "---\n".join(documents) + "# end"
    (path := tmp_path / "my app.yaml").write_text(text)
    patches = [
        fix.patch for fix in find_fixes("my app.yaml", TWO_NODES) if not fix.summary.startswith(("Add", "Label"))
    ]
    assert patches
    for patch in patches:
        path.write_text(text)
        subprocess.run(["git", "apply", "-p0", "--unidiff-zero"], input=patch, text=True, check=True)
        assert berth.plan("my app.yaml", cluster=TWO_NODES).ok
        assert path.read_text().startswith("# café\n")


def test_no_patch_if_a_yaml_alias_would_repeat_the_change(tmp_path):
    workload = build_pod("p", **SELECTOR_TYPO)
    workload["metadata"]["labels"] = workload["spec"]["nodeSelector"]
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(workload))
    assert find_fixes(tmp_path / "a.yaml", TWO_NODES)[0].patch == ""


THREE_NODES = [build_node("n1"), build_node("n2"), build_node("n3", zone="b")]


@pytest.mark.parametrize(
    ("step", "files", "cluster", "expected_summary"),
    [
        ("each node", [build_deployment("web"), build_service("web")], THREE_NODES, "Scale from 1 to 2"),
        (
            "each drain",
            [build_deployment("web", 2), build_disruption_budget("web", minAvailable=2)],
            THREE_NODES,
            "Set maxUnavailable: 1 on the budget web",
        ),
        (
            "fail n1",
            [build_deployment("web", 2, **build_spread_constraint("web"))],
            TWO_NODES,
            "Set nodeTaintsPolicy: Honor on the spread by topology.kubernetes.io/zone",
        ),
        (
            "each zone",
            [build_deployment("web", 2, "1"), build_service("web")],
            [
                build_node("n1", "64"),
                build_node("n2", "64"),
                build_node("n3", "3", zone="b"),
                build_pod("x", "1", nodeName="n3"),
            ],
            "Spread the pods by topology.kubernetes.io/zone",
        ),
    ],
)
def test_a_failed_drill_gets_a_fix(step, files, cluster, expected_summary):
    drill = berth.drill(step, files=files, cluster=cluster)
    assert drill.fixes[0].summary == expected_summary
    assert expected_summary in " ".join(draw(drill).split())


@pytest.mark.parametrize(
    ("word", "known_words", "expected"),
    [
        ("sdd", ["hdd", "ssd"], "ssd"),
        ("Linux", ["linux"], "linux"),
        ("wbe", ["web", "db"], "web"),
        ("web", ["api", "db"], None),
        ("a", ["b"], None),
        ("frontend", ["backend"], None),
    ],
)
def test_typo_correction(word, known_words, expected):
    assert find_typo_correction(word, known_words) == expected


def test_a_label_key_is_corrected_by_its_name_segment():
    known_keys = ["failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"]
    assert find_key_correction("kubernetes.io/zone", known_keys) == "topology.kubernetes.io/zone"


KEYS = st.sampled_from(["a", "b/c", "~"])
VALUES = st.recursive(
    st.sampled_from("xy"), lambda children: st.lists(children, max_size=3) | st.dictionaries(KEYS, children)
)


@given(st.dictionaries(KEYS, VALUES), st.dictionaries(KEYS, VALUES))
def test_the_json_patch_turns_one_document_into_the_other(before, after):
    assert apply_json_patch(before, list(generate_json_patch(before, after))) == after
