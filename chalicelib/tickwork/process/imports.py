"""Noticing when a task imports a module for the first time."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from importlib import _bootstrap
from typing import Any

# The list is emptied when the import ends, since a copy of the context may outlive it.
_IMPORTING: ContextVar[list[str] | None] = ContextVar("tickwork_importing", default=None)


def is_importing() -> bool:
    """Whether the caller is part of an import that is being watched."""
    return bool(_IMPORTING.get())


@contextmanager
def watching_imports(around: Callable[[str], AbstractContextManager[object]]) -> Iterator[None]:
    """In the block, `around` is given the name of each new module, and goes around it and all that it imports.

    Python has no public hook for an import's end. Both the statement and `import_module` call this one function, and
    the statement doesn't for a module that is there already.
    """
    machinery: Any = _bootstrap
    original, pid = machinery._find_and_load, os.getpid()

    def find_and_load(name: str, *args: Any, **kwargs: Any) -> Any:
        if name in sys.modules or is_importing() or os.getpid() != pid:
            return original(name, *args, **kwargs)
        with around(name):
            token = _IMPORTING.set(under_way := [name])
            try:
                return original(name, *args, **kwargs)
            finally:
                under_way.clear()
                _IMPORTING.reset(token)

    machinery._find_and_load = find_and_load
    try:
        yield
    finally:
        machinery._find_and_load = original
