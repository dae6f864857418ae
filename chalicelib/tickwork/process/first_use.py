"""Noticing that a run has set something up on first use, as a loader of secrets does."""

import functools
import sys
from collections.abc import Collection

_CACHE = type(functools.cache(int))


class AppState:
    """The app's module-level names as they are now, and how much its cached functions hold."""

    def __init__(self, packages: Collection[str]) -> None:
        self._packages = packages
        self._before = self._read()

    def _read(self) -> dict[str, int]:
        modules = {name: module for name, module in list(sys.modules.items()) if self._is_apps(name)}
        return {
            f"{name}.{each}": value.cache_info().currsize if type(value) is _CACHE else id(value)
            for name, module in modules.items()
            for each, value in list(getattr(module, "__dict__", {}).items())
            if type(value) is _CACHE or not (callable(value) or each.startswith("__"))
        }

    def _is_apps(self, module: str) -> bool:
        return module.partition(".")[0] in self._packages and not module.startswith("chalicelib.tickwork")

    def changed(self) -> str | None:
        """A name that has been bound anew since then, or a cached function that has been filled."""
        now = self._read()
        return next((name for name, mark in self._before.items() if now.get(name, mark) != mark), None)
