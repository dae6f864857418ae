import pytest

from tests.integration.core.emulator import emulator


@pytest.fixture(scope="module")
def stack():
    with emulator():
        yield
