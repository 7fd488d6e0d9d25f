"""A real `berth up` process, and a client for it."""

import base64
import http.client
import json
import os
import re
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from berth.api.kinds import find_kind
from tests.support.polling import wait_until as wait_until  # re-exported to the lab tests

BERTH = str(Path(sys.executable).with_name("berth"))
PODS, NODES = "/api/v1/namespaces/default/pods", "/api/v1/nodes"
CONFIG_MAPS, DEPLOYMENTS = "/api/v1/namespaces/default/configmaps", "/apis/apps/v1/namespaces/default/deployments"
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
TABLE_MEDIA_TYPE = "application/json;as=Table;v=v1;g=meta.k8s.io"
MERGE_PATCH, APPLY_PATCH = "application/merge-patch+json", "application/apply-patch+yaml"


class Lab:
    def __init__(self, *options):
        self.stderr_file = tempfile.TemporaryFile("w+")  # noqa: SIM115 - closed in __exit__
        self.process = subprocess.Popen(
            [BERTH, "up", *options], stdout=subprocess.PIPE, stderr=self.stderr_file, text=True
        )
        banner = ""
        for line in self.process.stdout:
            banner += line
            if line.startswith("Ctrl-C"):
                break
        assert "Ctrl-C" in banner, self.read_stderr()
        self.kubeconfig = Path(re.search(r"KUBECONFIG=(\S+)", banner)[1])
        self.page_url, self.dns_port = re.search(r"Page: (\S+)", banner)[1], int(re.search(r"-p (\d+)", banner)[1])
        config = json.loads(self.kubeconfig.read_text())
        cluster, self.token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
        self.port = urlsplit(cluster["server"]).port
        self.tls_context = ssl.create_default_context(
            cadata=base64.b64decode(cluster["certificate-authority-data"]).decode()
        )
        self.environment = os.environ | {
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self.kubeconfig.with_name("cache")),
            "BERTH_DNS": f"127.0.0.1:{self.dns_port}",
        }
        self.connection = self.connect()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.close()
        self.process.terminate()
        self.process.communicate(timeout=30)
        with self.stderr_file:
            assert "Traceback" not in (stderr := self.read_stderr()), stderr

    def read_stderr(self):
        self.stderr_file.seek(0)
        return self.stderr_file.read()

    def connect(self):
        return http.client.HTTPSConnection("127.0.0.1", self.port, context=self.tls_context, timeout=60)

    def send_request(self, method, path, body=None, media_type="application/json", connection=None, **headers):
        connection = connection or self.connection
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection.request(
            method, path, data, {"Authorization": f"Bearer {self.token}", "Content-Type": media_type, **headers}
        )
        return connection.getresponse()

    def request_json(self, method, path, body=None, media_type="application/json", **headers):
        """Return the status code and the decoded body."""
        response = self.send_request(method, path, body, media_type, **headers)
        return response.status, json.loads(response.read())

    def request_ok(self, method, path, body=None, media_type="application/json", **headers):
        code, reply = self.request_json(method, path, body, media_type, **headers)
        assert code < 300, reply
        return reply

    def get_json(self, path, **headers):
        return self.request_ok("GET", path, **headers)

    def list_names(self, path):
        return [item["metadata"]["name"] for item in self.get_json(path)["items"]]

    def open_watch(self, path, **headers):
        """Open a watch and return an iterator of its events."""
        return map(json.loads, self.send_request("GET", path, connection=self.connect(), **headers))

    def run_command(self, *command, stdin=None, expect_failure=False, timeout=120, **environment):
        process = subprocess.run(
            list(map(str, command)),
            input=stdin,
            env=self.environment | environment,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert bool(process.returncode) == expect_failure, process.stdout + process.stderr
        return process.stderr if expect_failure else process.stdout


def get_collection_path(document):
    if document["kind"] == "Widget":
        return "/apis/example.com/v1/namespaces/default/widgets"
    kind = find_kind(document["apiVersion"], document["kind"])
    return (
        f"/{'apis' if kind.group else 'api'}/{kind.api_version}{'/namespaces/default' * kind.namespaced}/{kind.plural}"
    )


def build_pod(name, labels=None, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": labels or {"app": name}},
        "spec": {"containers": [{"name": "main", "image": "idle"}], **spec},
    }


def build_deployment(name, replicas=1, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": build_pod(name, **spec)["spec"]}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template},
    }


def build_config_map(name, labels=None, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels}, "data": data}


def build_definition(plural="widgets", kind="Widget"):
    spec = {
        "type": "object",
        "required": ["colour"],
        "properties": {"colour": {"type": "string"}, "size": {"type": "integer", "default": 1}},
    }
    status = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": status}}},
        "subresources": {
            "status": {},
            "scale": {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"},
        },
        "additionalPrinterColumns": [{"name": "Colour", "type": "string", "jsonPath": ".spec.colour"}],
    }
    names = {"plural": plural, "kind": kind}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.example.com"},
        "spec": {"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]},
    }
