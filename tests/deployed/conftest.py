import pytest

from tests.deployed.ministack import pointed_at_ministack


@pytest.fixture
def aws():
    """A MiniStack that enforces IAM, which this process and its children talk to."""
    with pointed_at_ministack() as server:
        yield server


@pytest.fixture(scope="module")
def shared_aws():
    """The same, for a module whose tests share one deployment. Such a module doesn't use `aws`."""
    with pointed_at_ministack() as server:
        yield server
