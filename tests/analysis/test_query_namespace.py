"""In a query, `namespace` selects where a name is looked up, and applies to `cluster` only together with `files`."""

import berth
from tests.analysis.builders import build_service, build_stateful_set


def build_manifests_without_namespace(cpu="100m"):
    stateful_set = build_stateful_set("web", 1, cpu)
    del stateful_set["metadata"]["namespace"]
    return [stateful_set, build_service("web")]


def test_query_namespace_does_not_move_the_objects_of_the_cluster():
    options = {"cluster": build_manifests_without_namespace(), "namespace": "shop"}
    assert not berth.resolve("web", **options).ok
    assert berth.resolve("web.default", **options).ok
    [scenario] = berth.drill("use web memory=1Gi", **options).scenarios
    assert [service.key for service in scenario.services] == ["default/web"]


def test_files_update_the_objects_of_the_cluster_in_the_query_namespace():
    options = {
        "cluster": build_manifests_without_namespace(),
        "files": build_manifests_without_namespace("200m")[0],
        "namespace": "shop",
    }
    assert [backend.pod.key for backend in berth.resolve("web", **options).service.backends] == ["shop/web-0"]
    [explanation] = berth.why("web", **options).pods
    assert (explanation.key, explanation.requests) == ("shop/web-0", {"cpu": "200m"})
