import pytest

from tests.lab.harness import Lab


@pytest.fixture(scope="module")
def lab():
    """The default cluster, shared by the tests of a module."""
    with Lab() as running_lab:
        yield running_lab
