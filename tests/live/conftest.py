import pytest

from reference.control_plane import ControlPlane
from tests.live.auth.auth_clients import Berth, Kubectl
from tests.live.auth.auth_servers import ApiServer, Authority
from tests.live.harness import LiveCluster, write_kubeconfig
from tests.live.proxy import Proxy


@pytest.fixture(scope="module")
def shared_cluster(kubernetes_bin, tmp_path_factory):
    with ControlPlane() as plane:
        yield LiveCluster(plane, tmp_path_factory)


@pytest.fixture
def cluster(shared_cluster):
    yield shared_cluster
    shared_cluster.reset_state()


@pytest.fixture
def proxy(shared_cluster):
    with Proxy(shared_cluster.plane) as proxy:
        yield proxy


@pytest.fixture(params=["berth", pytest.param("kubectl", marks=pytest.mark.kubernetes)])
def program(request):
    return Berth() if request.param == "berth" else Kubectl(request.getfixturevalue("kubernetes_bin"))


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "ca.crt")


@pytest.fixture
def api_server(authority):
    with ApiServer(authority) as server:
        yield server


@pytest.fixture
def configure_user(api_server, authority, tmp_path, monkeypatch):
    """Point KUBECONFIG at `api_server`, as `user`. The function returns the kubeconfig's path."""

    def write_config(user, **cluster):
        cluster = {"certificate-authority": str(authority.path)} | cluster
        path = write_kubeconfig(tmp_path / "kubeconfig", api_server.url, user, **cluster)
        monkeypatch.setenv("KUBECONFIG", str(path))
        return path

    return write_config
