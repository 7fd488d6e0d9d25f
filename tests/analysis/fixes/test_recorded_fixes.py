"""Checks the fixes for every recorded unschedulable pod, by running each command on a newly loaded cluster."""

from typing import NamedTuple

import pytest

from berth.analysis.fixes.changes import ChangeKind
from berth.analysis.fixes.finder import FixFinder
from berth.analysis.isolation import run_controllers
from berth.analysis.workloads import list_active_pods
from berth.api.codec import to_document
from berth.api.types.pods import Pod
from berth.api.validation import validate_document
from berth.simulator.controllers.volumes.binder import PersistentVolumeController
from berth.simulator.controllers.volumes.claim_templates import EphemeralVolumeController
from reference.oracle import get_key, is_pending
from tests.analysis.recorded import drop_other_pending_pods, find_case_fixes, iter_unschedulable_cases
from tests.analysis.shell import apply_shell_command
from tests.scheduler.loading import load_cluster_and_scheduler

UNSAFE_KINDS = {ChangeKind.TOLERATE_SYSTEM_TAINT, ChangeKind.USE_EMPTY_DIR, ChangeKind.DELETE_PODS}


class SearchResults(NamedTuple):
    cases: list  # pairs of a recorded case and its fixes by pod key
    offer_lists: list  # the offers of each search, which have the typed changes


@pytest.fixture(scope="module")
def results():
    offer_lists, search_offers = [], FixFinder.search_offers

    def record_offers(finder, goal, subject):
        offer_lists.append(search_offers(finder, goal, subject))
        return offer_lists[-1]

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(FixFinder, "search_offers", record_offers)
        return SearchResults([(case, find_case_fixes(case)) for case in iter_unschedulable_cases()], offer_lists)


def test_at_least_95_percent_of_unschedulable_pods_get_a_fix(results):
    pods = [(case["name"], key, fixes) for case, fixes_by_pod in results.cases for key, fixes in fixes_by_pod.items()]
    pods_without_fix = [(case_name, key) for case_name, key, fixes in pods if not fixes]
    assert len(pods) > 300
    assert len(pods_without_fix) <= len(pods) * 0.05, pods_without_fix


def test_each_command_makes_its_pod_schedulable(results):
    failures = []
    for case, fixes_by_pod in results.cases:
        pods = load_cluster_and_scheduler(case["objects"])[0].store.get_all(Pod)
        before = [to_document(pods[get_key(obj)]) if is_pending(obj) else obj for obj in case["objects"]]
        for key, fix in ((key, fix) for key, fixes in fixes_by_pod.items() for fix in fixes):
            after = apply_shell_command(fix.command, before)
            errors = [error for document in after if document not in before for error in validate_document(document)]
            if errors or not is_schedulable(pods[key], drop_other_pending_pods(after, key), case["config"]):
                failures.append((case["name"], key, fix.summary, errors))
    assert not failures


def is_schedulable(pod, documents, config):
    """Return whether `pod` fits the cluster of `documents` or, if the fix deleted it, whether its replacement does."""
    cluster, scheduler = load_cluster_and_scheduler(documents, config)
    if (fixed_pod := cluster.store.get(Pod, pod.key)) is not None:
        run_controllers(cluster, EphemeralVolumeController, PersistentVolumeController)
        return scheduler.schedule_pod(fixed_pod).node
    cluster.run_until_idle()
    owner = pod.metadata.controller
    replicas = list_active_pods(cluster, cluster.store.tables[owner.kind][f"{pod.metadata.namespace}/{owner.name}"])
    return replicas and all(replica.node for replica in replicas)


def test_an_unsafe_fix_is_never_offered_beside_a_safe_one(results):
    offered_kinds = set()
    for offers in results.offer_lists:
        unsafe_kinds_by_offer = [{change.kind for change in offer.changes} & UNSAFE_KINDS for offer in offers]
        assert all(unsafe_kinds_by_offer) or not any(unsafe_kinds_by_offer), [offer.fix.summary for offer in offers]
        offered_kinds.update(*unsafe_kinds_by_offer)
    # No recorded pod needs TOLERATE_SYSTEM_TAINT; test_fixes.py has those cases.
    assert offered_kinds >= {ChangeKind.USE_EMPTY_DIR, ChangeKind.DELETE_PODS}
