"""Finding a function's annotations, and telling which of them ask for more than plain JSON."""

import dataclasses
import functools
import inspect
import sys
import typing
from collections import abc, deque
from datetime import date, time, timedelta
from enum import Enum
from types import CellType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

# What a JSON array arrives as, by the container that the annotation names.
ARRAYS: dict[Any, type] = {
    **dict.fromkeys((list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), list),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), set),
    frozenset: frozenset,
    tuple: tuple,
    deque: deque,
}
MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)
UNIONS = (Union, UnionType)

# These are recognised without importing them: a program that has one in an annotation has done that.
_LOADED_BY_USERS = (("decimal", "Decimal"), ("uuid", "UUID"), ("pydantic.main", "BaseModel"))


@dataclasses.dataclass(frozen=True)
class Unresolved:
    """An annotation that can't be evaluated, as when its type is imported under TYPE_CHECKING. It counts as plain."""

    why: str


def loaded_class(module: str, name: str) -> Any:
    """For `isinstance`: the class if its module has been imported, or else no class at all."""
    return getattr(sys.modules.get(module), name, ())


def is_record(kind: Any) -> bool:
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or hasattr(kind, "__attrs_attrs__"))


def field_names(kind: Any, *, init_only: bool = False) -> list[str]:
    """The fields of a dataclass or an attrs class."""
    fields = getattr(kind, "__attrs_attrs__", None) or dataclasses.fields(kind)
    return [each.name for each in fields if each.init or not init_only]


def is_model(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, loaded_class("pydantic.main", "BaseModel"))


def is_typed_dict(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, dict) and hasattr(kind, "__required_keys__")


def is_typed_class(kind: Any) -> bool:
    """Whether instances of the class can be sent, though JSON has no such thing."""
    known = (date, time, timedelta, Enum, bytes, bytearray, tuple, set, frozenset, deque)
    known_too = tuple(loaded_class(*home) for home in _LOADED_BY_USERS)
    return is_record(kind) or (isinstance(kind, type) and issubclass(kind, (known, known_too)))


def bare(annotation: Any) -> Any:
    """The annotation without `Annotated`, `NewType`, `Required` and aliases around it."""
    while True:
        origin = get_origin(annotation)
        if origin in (Annotated, typing.Final, typing.Required, typing.NotRequired):
            annotation = get_args(annotation)[0]
        elif isinstance(annotation, typing.NewType):
            annotation = annotation.__supertype__
        elif type(annotation).__name__ == "TypeAliasType":
            annotation = annotation.__value__
        elif type(origin).__name__ == "TypeAliasType":
            annotation = origin.__value__[get_args(annotation)]
        else:
            return annotation


@functools.lru_cache(maxsize=4096)
def is_plain(annotation: Any, _within: tuple[Any, ...] = ()) -> bool:
    """Whether JSON passes through the annotation untouched and unchecked."""
    if annotation in (Any, str, int, float, bool) or annotation in _within:
        return True
    within, annotation = (*_within, annotation), bare(annotation)
    origin, members = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Literal:
        return not any(is_typed_class(type(member)) for member in members)
    if is_typed_dict(origin):
        members = (*members, *(annotation_of(origin, name) for name in origin.__annotations__))
    elif origin in MAPPINGS:
        if members and bare(members[0]) in (int, float, bool):
            return False
    elif origin not in UNIONS and not (isinstance(origin, type) and origin in ARRAYS):
        return not is_typed_class(origin)
    elif ARRAYS.get(origin, list) is not list:
        return False
    return all(is_plain(member, within) for member in members)


def innermost(function: Any) -> Any:
    """The function whose annotations speak for a callable."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return innermost(function.func)
    return function if inspect.isroutine(function) or isinstance(function, type) else type(function).__call__


def annotation_of(owner: Any, name: str) -> Any:
    """One annotation of a function or class, evaluated by itself so that another's mistake doesn't spoil it."""
    try:
        if isinstance(owner, type):
            owner = next((each for each in owner.__mro__ if name in inspect.get_annotations(each)), owner)
        written = getattr(owner, "__annotations__", {}).get(name, Any)
        if isinstance(written, type):
            return written
        scope = getattr(owner, "__globals__", None) or vars(sys.modules.get(owner.__module__, abc))
        found = typing.get_type_hints(SimpleNamespace(__annotations__={name: written}), scope, _nearby(owner))[name]
        hash(found)  # What is learnt about an annotation is cached by it.
        return found
    except Exception as error:
        return Unresolved(str(error))


def _nearby(owner: Any) -> dict[str, Any]:
    """The names that an annotation may use besides its module's: a class's own, or those that a function encloses."""
    if isinstance(owner, type):
        return {owner.__name__: owner}
    cells = zip(owner.__code__.co_freevars, owner.__closure__, strict=True) if getattr(owner, "__closure__", ()) else ()
    return {name: cell.cell_contents for name, cell in cells if cell != CellType()}


def result_annotation(function: Any) -> Any:
    """The annotation of what a call of the function gives, once that is awaited."""
    function = innermost(function)
    annotation = function if isinstance(function, type) else annotation_of(function, "return")
    return get_args(annotation)[-1] if get_origin(annotation) in (abc.Awaitable, abc.Coroutine) else annotation
