import pytest

from tests.deployed.ministack import ministack


@pytest.fixture
def aws(monkeypatch):
    """A MiniStack that enforces IAM, which this process and its children talk to."""
    with ministack(enforce_iam=True) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server
