"""Finding the calls of a scheduler or a task that a function can make, itself or through the project's other code.

It reads each function's source, and looks its names up in the app, which has been imported. It calls nothing.
"""

import ast
import inspect
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import FunctionType, MethodType
from typing import cast

from tickwork.api.task import Task
from tickwork.engine.commands.held_lock import LockRequest
from tickwork.project.access import ACCESS_OF
from tickwork.project.name_lookup import (
    Definition,
    Scope,
    is_djangos,
    is_tickworks,
    nodes_of,
    own_attribute,
    wrapped_by,
)

# On an object that can't be looked up, these are taken for Tickwork's once the code has touched a task or a scheduler.
_UNMISTAKABLE = {"enqueue", "enqueue_many", "add_job", "add_jobs", "remove_job", "get_run", "retry_many", "cancel_many"}
_DJANGO_METHODS = {"enqueue": "enqueue", "aenqueue": "enqueue", "get_result": "get_run", "aget_result": "get_run"}


@dataclass(frozen=True)
class Call:
    """One of `ACCESS_OF`'s methods, and where in the project it is used."""

    method: str
    place: str


def calls_from(root: Path, functions: Iterable[object]) -> list[Call]:
    """The calls that `functions` can reach in the project at `root`, the nearest first."""
    search = _Search(root)
    for function in functions:
        search.meet(function, "app.py")
    return search.finish()


class _Search:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._met: dict[int, object] = {}
        self._unread: list[FunctionType] = []
        # The project's classes that the code touches, each with an instance if there is one, and the attributes that
        # it names. Of a class, only those methods are read.
        self._owners: dict[type, object] = {}
        self._attributes: set[str] = set()
        self._certain: list[Call] = []
        self._possible: list[Call] = []
        self._touches_tickwork = False

    def finish(self) -> list[Call]:
        while self._unread:
            self._read(self._unread.pop(0))
            for kind in [] if self._unread else list(self._owners):
                for name, member in vars(kind).items():
                    if name in self._attributes or name.startswith("__"):
                        self.meet(member, "app.py")
        return self._certain + (self._possible if self._touches_tickwork else [])

    def meet(self, value: object, place: str) -> None:
        """Notes a value that the code refers to at `place`, and whatever calling it may lead to."""
        if id(value) in self._met:
            return
        self._met[id(value)] = value
        kind = type(value)
        if is_tickworks(value):
            self._touches_tickwork = True
        elif kind is LockRequest:
            self._certain.append(Call("lock", place))
        elif kind is MethodType and is_tickworks(owner := own_attribute(value, "__self__")):
            self._certain += [
                Call(method, place) for method in _methods(owner, own_attribute(value, "__func__").__name__)
            ]
        elif kind is FunctionType and self._is_in_project(own_attribute(value, "__code__").co_filename):
            self._unread.append(cast(FunctionType, value))
        for base in inspect.getmro(cast(type, value) if issubclass(kind, type) else kind):
            if self._is_in_project(getattr(sys.modules.get(base.__module__), "__file__", None)):
                self._owners.setdefault(base, value)
        for inner in wrapped_by(value):
            self.meet(inner, place)

    def _is_in_project(self, file: str | None) -> bool:
        path = Path(file or "/")
        if not path.is_relative_to(self._root) or path.is_relative_to(Path(__file__).parents[1]):
            return False
        return "site-packages" not in path.parts and path.is_file()

    def _read(self, function: FunctionType) -> None:
        file = Path(function.__code__.co_filename)
        owners = [
            owner
            for kind, owner in self._owners.items()
            if f"{kind.__name__}.{function.__name__}" in function.__qualname__
        ]
        for definition in _definitions(file).get(function.__code__.co_firstlineno, ()):
            scope = Scope(function, definition, owners)
            for node in nodes_of(definition):
                place = f"{file.relative_to(self._root)}, line {getattr(node, 'lineno', definition.lineno)}"
                if isinstance(node, ast.Attribute):
                    self._read_attribute(node, scope, place)
                if isinstance(node, ast.Name | ast.Attribute):
                    for value in scope.values(node):
                        self.meet(value, place)
                if isinstance(node, ast.Call):
                    self._read_call(node, scope, place)

    def _read_attribute(self, node: ast.Attribute, scope: Scope, place: str) -> None:
        self._attributes.add(node.attr)
        if owners := scope.values(node.value):
            self._certain += [Call(method, place) for owner in owners for method in _methods(owner, node.attr)]
        elif node.attr in _UNMISTAKABLE:
            self._possible.append(Call(node.attr, place))

    def _read_call(self, node: ast.Call, scope: Scope, place: str) -> None:
        """A task that is called, and not enqueued, runs here with this function's permissions."""
        for called in scope.values(node.func):
            if issubclass(type(called), Task):
                self.meet(own_attribute(called, "function"), place)


@lru_cache(maxsize=64)
def _parsed(source: bytes) -> dict[int, list[Definition]]:
    found: dict[int, list[Definition]] = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, Definition):
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            found.setdefault(first, []).append(node)
    return found


def _definitions(file: Path) -> dict[int, list[Definition]]:
    """A file's functions, by their first lines."""
    return _parsed(file.read_bytes())


def _methods(owner: object, name: str) -> list[str]:
    """The method that makes requests, if `owner.name` is one."""
    name = _DJANGO_METHODS.get(name, "") if is_djangos(owner) else name
    return [name] if name in ACCESS_OF and is_tickworks(owner) else []
