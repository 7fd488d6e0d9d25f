"""The Service `default/kubernetes`, which kube-apiserver creates in every cluster."""

from berth.api.codec import from_document
from berth.api.defaulting.documents import with_defaults
from berth.api.meta.objects import Object

API_SERVICE_KEY = "default/kubernetes"
API_SERVICE_IP = "10.96.0.1"


def build_api_service(cluster_ip: str = API_SERVICE_IP) -> Object:
    """Return the defaulted Service. If `cluster_ip` is empty, one is allocated when the Service is created."""
    namespace, name = API_SERVICE_KEY.split("/")
    metadata = {"name": name, "namespace": namespace, "labels": {"component": "apiserver", "provider": "kubernetes"}}
    spec = {"clusterIP": cluster_ip, "ports": [{"name": "https", "port": 443, "targetPort": 6443}]}
    return from_document(with_defaults({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}))
