"""berth and the real kubectl behind one interface, so that each credential test runs against both."""

import asyncio
import http.client
import subprocess
from contextlib import closing, contextmanager

from berth.live.auth.credentials import find_credentials
from berth.live.client.rest import ApiError, Client
from tests.live.harness import BERTH


class _Program:
    def run_once(self, stdin=subprocess.DEVNULL):
        """Run a command that reads from the cluster, with standard output redirected."""
        return subprocess.run(self.command, stdin=stdin, capture_output=True, text=True, timeout=120)


class Berth(_Program):
    command = (BERTH, "snapshot")

    @contextmanager
    def open_session(self):
        """Yield a function that sends one request from a long-lived client and returns the HTTP status."""

        def send_request():
            try:
                runner.run(client.send_request("GET", "/version"))
            except ApiError as error:
                return error.code
            return 200

        with asyncio.Runner() as runner, closing(Client(find_credentials())) as client:
            yield send_request


class Kubectl(_Program):
    def __init__(self, binary_directory):
        self._path = binary_directory / "kubectl"
        self.command = (self._path, "get", "--raw", "/version")

    @contextmanager
    def open_session(self):
        def send_request():
            with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
                connection.request("GET", "/version")
                return connection.getresponse().status

        command = [self._path, "proxy", "--address=127.0.0.1", "--port=0"]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as process:
            try:
                port = int(process.stdout.readline().rpartition(":")[2])
                yield send_request
            finally:
                process.kill()
