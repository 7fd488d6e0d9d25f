"""The order of the admission chain, and its cache of pod specs."""

import pytest
from msgspec.structs import replace

from berth.api.types.pods import Pod
from berth.simulator.admission import chain
from berth.simulator.admission.interface import MutatingPlugin, ValidatingPlugin
from berth.simulator.apiserver.denials import Denial
from tests.simulator.admission.admission_cases import build_limit_range
from tests.simulator.workload_builders import ClusterHarness, build_deployment, build_node


class HostnameValidator(ValidatingPlugin):
    object_types = (Pod,)

    def validate(self, request):
        if request.old is None and request.obj.spec.hostname != "injected":
            request.deny(Denial("the hostname is not injected"))


class HostnameInjector(MutatingPlugin):
    object_types = (Pod,)

    def mutate(self, request):
        if request.old is None:
            request.obj = replace(request.obj, spec=replace(request.obj.spec, hostname="injected"))


def test_a_registered_plugin_denies_a_create(monkeypatch):
    monkeypatch.setattr(chain, "PLUGINS", (*chain.PLUGINS, HostnameValidator))
    harness = ClusterHarness(build_node("n1")).apply(build_deployment(2))
    assert harness.get_stuck_reasons()["web"].endswith("refuses to create more: the hostname is not injected")


def test_every_mutating_plugin_runs_before_any_validating_plugin(monkeypatch):
    monkeypatch.setattr(chain, "PLUGINS", (HostnameValidator, *chain.PLUGINS, HostnameInjector))
    harness = ClusterHarness(build_node("n1")).apply(build_deployment(2))
    assert [pod.spec.hostname for pod in harness.list_objects("Pod")] == ["injected"] * 2


@pytest.mark.parametrize(("is_cacheable", "expected_count"), [(True, 1), (False, 20)])
def test_a_cacheable_plugin_runs_once_for_all_replicas(is_cacheable, expected_count, monkeypatch):
    requests = []

    class RequestRecorder(ValidatingPlugin):
        object_types = (Pod,)
        is_cacheable_by_spec = is_cacheable

        def validate(self, request):
            requests.append(request)

    monkeypatch.setattr(chain, "PLUGINS", (RequestRecorder, *chain.PLUGINS))
    harness = ClusterHarness(build_node("n1")).apply(build_deployment(20))
    assert (len(requests), len({id(pod.spec) for pod in harness.list_objects("Pod")})) == (expected_count, 1)


def test_a_policy_change_invalidates_the_cache():
    harness = ClusterHarness(build_node("n1")).apply(build_deployment(1))
    harness.apply(build_limit_range(defaultRequest={"cpu": "100m"}), build_deployment(2))
    assert sorted(pod.spec.requests.cpu for pod in harness.list_objects("Pod")) == [0, 100]
