"""Builders of PersistentVolume and PersistentVolumeClaim manifests."""

from berth.api.well_known import HOSTNAME_LABEL
from tests.simulator.workload_builders import build_claim_spec, build_document

CSI_SOURCE = {"csi": {"driver": "disk.example.com", "volumeHandle": "disk-1"}}
MOUNT = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}


def build_storage(source=CSI_SOURCE, access_mode="ReadWriteOnce", volume_name="pv"):
    """Return a PersistentVolume and the claim `data`, whose `volumeName` refers to it."""
    common = {"accessModes": [access_mode], "storageClassName": ""}
    return [
        build_document("PersistentVolume", volume_name, spec={"capacity": {"storage": "1Gi"}, **common, **source}),
        build_document("PersistentVolumeClaim", "data", spec=build_claim_spec(volumeName=volume_name, **common)),
    ]


def prefer_node(name):
    preference = {"matchExpressions": [{"key": HOSTNAME_LABEL, "operator": "In", "values": [name]}]}
    terms = [{"weight": 100, "preference": preference}]
    return {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}}
