"""The `sandbox` fixture, which pytest finds by itself once Tickwork is installed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from tickwork.testing import Sandbox


@pytest.fixture
def sandbox() -> Iterator[Callable[..., "Sandbox"]]:
    """Opens a Sandbox until the test ends: `box = sandbox(scheduler, now="2027-03-14T00:00:30Z")`."""
    # Only now, so that a test run that doesn't use the fixture doesn't load moto.
    from tickwork.testing import Sandbox

    with ExitStack() as stack:

        def open_sandbox(*args: Any, **options: Any) -> Sandbox:
            return stack.enter_context(Sandbox(*args, **options))

        yield open_sandbox
