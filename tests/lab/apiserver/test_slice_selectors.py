"""Field selectors on ResourceSlices."""

from tests.lab.harness import Lab


def test_resource_slices_are_selected_by_node_name_and_driver():
    expected_names = {
        "spec.nodeName=node-1": ["node-1-a.io", "node-1-b.io"],
        "spec.driver=b.io": ["node-1-b.io", "node-2-b.io"],
        "spec.nodeName!=node-1,spec.driver=a.io": ["node-2-a.io"],
        "spec.nodeName=": [],
    }
    with Lab("--nodes", "count=2,devices=a.io:1,devices=b.io:1") as lab:
        path = "/apis/resource.k8s.io/v1/resourceslices?fieldSelector="
        assert {selector: lab.list_names(path + selector) for selector in expected_names} == expected_names
