"""What the names in a function of the app stand for, found without running any of the app's functions.

Only a value's class is asked what it is, since a lazy proxy would take any question as its cue to load.
"""

import ast
import importlib
import inspect
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from functools import partial
from importlib.util import resolve_name
from itertools import islice
from pathlib import Path
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, cast

from tickwork.api.task import Enqueuer, Task
from tickwork.engine.commands.held_lock import LockRequest
from tickwork.scheduler import Scheduler

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_DJANGO_TASKS = ("django.tasks.", "django_tasks.")
# These return a task again, or something that enqueues as one does.
_CHAINED = ("options", "using")
_MOST_MEMBERS = 1000


class Scope:
    """What the names in one function may stand for. `owners` are what its `self` may be."""

    def __init__(self, function: FunctionType, definition: Definition, owners: list[object]) -> None:
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        self._globals = function.__globals__
        self._locals: dict[str, list[object]] = {name: [] for name in function.__code__.co_varnames}
        self._locals |= {name: list(_contents(cell)) for name, cell in cells}
        self._locals |= {name: owners for name in ("self", "cls") if name in self._locals}
        for node in nodes_of(definition):
            for name, values in self._bindings(node):
                self._locals[name] = [*self._locals.get(name, ()), *values]

    def _bindings(self, node: ast.AST) -> Iterator[tuple[str, list[object]]]:
        match node:
            case ast.Import(names=names):
                for alias in names:
                    top = alias.name.partition(".")[0]
                    found = self._module(alias.name)
                    yield (alias.asname, found) if alias.asname else (top, self._module(top))
            case ast.ImportFrom(module=module, names=names, level=level):
                base = "." * level + (module or "")
                for alias in names:
                    found = [each for one in self._module(base) for each in attribute_of(one, alias.name)]
                    inner = f"{base}.{alias.name}" if module else base + alias.name
                    yield alias.asname or alias.name, found or self._module(inner)
            case ast.Assign(targets=[ast.Name(id=name)], value=value) | ast.AnnAssign(
                ast.Name(id=name), _, ast.expr() as value
            ):
                yield name, self.values(value)
            case ast.For(target=ast.Name(id=name), iter=members) | ast.comprehension(ast.Name(id=name), members):
                yield name, [each for found in self.values(members) for each in members_of(found)]

    def _module(self, name: str) -> list[object]:
        """One that only a function's body imports is imported now, if it is beside app.py."""
        with suppress(Exception), redirect_stdout(sys.stderr):  # The check of the imports says why it can't be.
            name = resolve_name(name, self._globals.get("__package__"))
            top = Path(sys.modules["app"].__file__ or "").with_name(name.partition(".")[0])
            if name in sys.modules or top.is_dir() or top.with_suffix(".py").is_file():
                return [importlib.import_module(name)]
        return []

    def values(self, node: ast.expr) -> list[object]:
        """What an expression may be, as far as that is known without running it. A class stands for its instances."""
        match node:
            case ast.Name(id=name):
                return self._locals.get(name, [self._globals[name]] if name in self._globals else [])
            case ast.Attribute(value=owner, attr=name):
                return [each for found in self.values(owner) for each in attribute_of(found, name)]
            case ast.Subscript(value=container):
                return [each for found in self.values(container) for each in members_of(found)]
            case ast.Call(func=ast.Attribute(value=task, attr=name)) if name in _CHAINED:
                return list(filter(is_tickworks, self.values(task)))
            case ast.Call(func=ast.Name(id="getattr"), args=[owner, *_]):
                modules = (found for found in self.values(owner) if type(found) is ModuleType)
                return [each for module in modules for each in vars(module).values() if is_tickworks(each)]
            case ast.Call(func=function):
                return [found for found in self.values(function) if issubclass(type(found), type)]
            case ast.IfExp(body=first, orelse=second):
                return [*self.values(first), *self.values(second)]
        return []


def nodes_of(definition: Definition) -> Iterator[ast.AST]:
    """A function's nodes, with those of its decorators and defaults, in the order of the source."""
    return iter(sorted(ast.walk(definition), key=lambda node: getattr(node, "lineno", 0)))


def is_djangos(value: object) -> bool:
    """Whether it is a task or a backend of Django's, in an app that runs those on Tickwork."""
    return "tickwork.integrations.django" in sys.modules and type(value).__module__.startswith(_DJANGO_TASKS)


def is_tickworks(value: object) -> bool:
    """Whether it is a scheduler, a task, or a task with options."""
    return value is Scheduler or issubclass(type(value), Scheduler | Task | Enqueuer) or is_djangos(value)


def own_attribute(owner: object, name: str) -> Any:
    """An attribute that every value of its built-in type has."""
    return object.__getattribute__(owner, name)


def attribute_of(owner: object, name: str) -> list[object]:
    """The attribute, or nothing if it is unset or only code could tell."""
    with suppress(AttributeError):
        # Tickwork's package imports each of its names when that is first asked for.
        found = getattr(owner, name) if owner is sys.modules["tickwork"] else inspect.getattr_static(owner, name)
        return [] if found is None else [found]
    return []


def members_of(value: object) -> list[object]:
    """What a list, tuple, set or dict holds."""
    if issubclass(type(value), dict):
        value = list(dict.values(cast(Any, value)))
    members = cast(Any, value) if type(value) in (list, tuple, set) else ()
    return list(islice(members, _MOST_MEMBERS))


def _contents(cell: CellType) -> Iterator[object]:
    with suppress(ValueError):  # It is empty.
        yield cell.cell_contents


def wrapped_by(value: object) -> Iterator[object]:
    """What a container holds, or what a decorator, a method or a partial call stands in front of."""
    kind = type(value)
    if kind is FunctionType:
        closure = (each for cell in own_attribute(value, "__closure__") or () for each in _contents(cell))
        yield from (each for each in closure if type(each) in (FunctionType, LockRequest))
    elif kind is MethodType:
        yield from (own_attribute(value, name) for name in ("__self__", "__func__"))
    elif kind is partial:
        yield from (own_attribute(value, "func"), *own_attribute(value, "args"))
    elif kind in (staticmethod, classmethod, property):
        yield own_attribute(value, "fget" if kind is property else "__func__")
    elif kind.__module__ == "chalice.app":
        yield from attribute_of(value, "func")
    if not is_tickworks(value):
        yield from (*members_of(value), *attribute_of(value, "__wrapped__"))
