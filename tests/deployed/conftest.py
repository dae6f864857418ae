import os
from unittest.mock import patch

import pytest

from tests.deployed.ministack import pointed_at_ministack
from tests.deployed.small_zips import write_small_botocore


@pytest.fixture(scope="session")
def small_zips(tmp_path_factory):
    """The variables with which Chalice builds a zip of a few hundred files instead of a few thousand."""
    write_small_botocore(folder := tmp_path_factory.mktemp("wheels"))
    return {"PIP_FIND_LINKS": f"{folder} {os.environ.get('PIP_FIND_LINKS', '')}".strip()}


@pytest.fixture
def aws(small_zips):
    """A MiniStack that enforces IAM, which this process and its children talk to."""
    with pointed_at_ministack() as server, patch.dict(os.environ, small_zips):
        yield server


@pytest.fixture(scope="module")
def shared_aws(small_zips):
    """The same, for a module whose tests share one deployment. Such a module doesn't use `aws`."""
    with pointed_at_ministack() as server, patch.dict(os.environ, small_zips):
        yield server
