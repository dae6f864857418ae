"""Noticing that a project's files have changed."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

_Stamp = tuple[int, int, int] | None


class Watcher:
    """Watches app.py, the Python files of chalicelib/, and whatever else it is told that the import read."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._also = {str(root / "app.py")}
        self._seen = self._look()

    def watch(self, files: Iterable[str]) -> None:
        """Adds `files`, by their full paths, to those that are watched."""
        self._also.update(files)
        self._seen = self._look() | self._seen

    def changes(self) -> list[str]:
        """The files that have changed since the last call."""
        before, self._seen = self._seen, self._look()
        changed = sorted(path for path in before | self._seen if before.get(path) != self._seen.get(path))
        for path in changed:
            if path.endswith(".py"):
                # Bytecode is checked by size and whole seconds, so a quick edit could go unseen.
                with suppress(OSError):
                    os.unlink(cache_from_source(path))
        return [os.path.relpath(path, self._root) for path in changed]

    def _look(self) -> dict[str, _Stamp]:
        return {path: _stamp(path) for path in (*self._also, *self._sources())}

    def _sources(self) -> Iterator[str]:
        top = str(self._root / "chalicelib")
        for folder, folders, names in os.walk(top):
            skipped = ("__pycache__", "tickwork") if folder == top else ("__pycache__",)
            folders[:] = [name for name in folders if name not in skipped and not name.startswith(".")]
            yield from (os.path.join(folder, name) for name in names if name.endswith(".py") and name[0] != ".")


def _stamp(path: str) -> _Stamp:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_mtime_ns, found.st_size, found.st_ino
