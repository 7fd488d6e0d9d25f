"""Rows in the GPU trace's format become Nodes and Pods with the same resources and arrival order."""

import csv

import berth
from scripts.gpu_trace import convert_trace

NODES = """\
sn,cpu_milli,memory_mib,gpu,model
plain,64000,262144,0,
small,32000,131072,1,T4
large,32000,131072,2,V100
"""
PODS = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,creation_time,deletion_time
late,1000,1024,1,1000,,BE,30,90
pair,1000,1024,2,1000,,LS,0,20
share,1000,1024,1,250,T4|A10,LS,10,90
wide,48000,1024,0,0,,LS,20,90
"""


def plan_trace(timestamp=None):
    plan = berth.plan(
        cluster=convert_trace(*(list(csv.DictReader(text.splitlines())) for text in (NODES, PODS)), timestamp)
    )
    return {pod.name: pod.node for pod in plan.placements}, {pod.name: pod.message for pod in plan.pending}


def test_pods_arrive_in_order_and_a_fractional_request_takes_a_whole_gpu():
    node_by_pod, message_by_pod = plan_trace()
    assert node_by_pod == {"pair": "large", "share": "small", "wide": "plain"}
    assert message_by_pod["late"].startswith("0/3 nodes are available: 3 Insufficient nvidia.com/gpu.")


def test_a_timestamp_excludes_the_pods_deleted_by_then():
    assert plan_trace(timestamp=30) == ({"share": "small", "wide": "plain", "late": "large"}, {})
