"""From JSON to what an annotation says, through cattrs. Nothing is coerced: a plain annotation leaves JSON as it is."""

import base64
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache, partial
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin
from uuid import UUID
from zoneinfo import ZoneInfo

from cattrs import Converter, transform_error
from cattrs.cols import list_structure_factory
from cattrs.gen import make_dict_structure_fn, override
from cattrs.v import format_exception
from isodate import parse_duration

from tickwork.errors import DefinitionError
from tickwork.model.conversion.annotations import (
    ARRAYS,
    MAPPINGS,
    UNIONS,
    annotation_of,
    bare,
    field_names,
    is_model,
    is_plain,
    is_record,
    is_typed_dict,
)
from tickwork.model.conversion.writing import written
from tickwork.model.values import dumps

Hook = Callable[[Any, Any], Any]

_canonical = json.JSONEncoder(sort_keys=True, default=repr).encode


class _Misfit(ValueError):
    """Its message says what the JSON should have been, and never holds the value."""


def read(stored: Any, annotation: Any, what: str, *, warily: bool = False) -> Any:
    """Raises `DefinitionError`, naming `what`, if the JSON doesn't fit.

    Reading `warily` refuses unknown fields, and leaves JSON as it is wherever a union allows that.
    """
    try:
        return _converter(warily).structure(stored, annotation)
    except Exception as error:
        problem, _, place = transform_error(error, "", _described)[0].rpartition(" @ ")
        raise DefinitionError(f"{what}{place:.200} doesn't fit its annotation: {problem:.500}.") from None


def _described(error: BaseException, kind: type | None) -> str:
    if isinstance(error, KeyError) or hasattr(error, "extra_fields"):
        return format_exception(error, kind)
    return str(error).rstrip(".")


def _name(kind: Any) -> str:
    return kind.__name__ if isinstance(kind, type) else str(kind).replace("typing.", "")


def _of(kind: type, stored: Any, wanted: str) -> Any:
    if not isinstance(stored, kind):
        raise _Misfit(f"expected {wanted}, but got {type(stored).__name__}")
    return stored


def _datetime(text: str) -> datetime:
    text, _, zone = text.partition("[")
    instant = datetime.fromisoformat(text)
    if not zone:
        return instant
    zoned = (instant.replace(tzinfo=ZoneInfo(zone.removesuffix("]")), fold=fold) for fold in (0, 1))
    return next((each for each in zoned if each.utcoffset() == instant.utcoffset()), instant)


def _timedelta(stored: str | float) -> timedelta:
    length: timedelta = parse_duration(stored) if isinstance(stored, str) else timedelta(seconds=stored)
    return _of(timedelta, length, "a fixed length")  # type: ignore[no-any-return]


def _bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


# Each type's reader, the JSON that it takes, and an example of that.
_SCALARS: dict[type, tuple[Callable[[Any], Any], tuple[type, ...], str]] = {
    datetime: (_datetime, (str,), "'2027-03-01T09:00:00+01:00'"),
    date: (date.fromisoformat, (str,), "'2027-03-01'"),
    time: (time.fromisoformat, (str,), "'09:00:00'"),
    timedelta: (_timedelta, (str, int, float), "'PT5M', or seconds"),
    Decimal: (lambda stored: Decimal(str(stored)), (str, int, float), "'19.99'"),
    UUID: (UUID, (str,), "'0b9f2a4e-6c1d-4e57-9a35-2f8d7c1b6e90'"),
    bytes: (_bytes, (str,), "base64"),
    bytearray: (lambda text: bytearray(_bytes(text)), (str,), "base64"),
}
SCALARS_BY_NAME = {kind.__name__: kind for kind in _SCALARS}


def _scalar(stored: Any, kind: Any) -> Any:
    """For the types that cattrs finds by class, which also brings their subclasses here."""
    if kind in (str, int, float, bool):
        return stored
    if issubclass(kind, Enum):
        return _member(stored, kind)
    if (
        base := kind if kind in _SCALARS else next((each for each in _SCALARS if issubclass(kind, each)), None)
    ) is None:
        return stored
    reader, takes, example = _SCALARS[base]
    try:
        if type(stored) in takes:
            return reader(stored)
    except (ValueError, ArithmeticError, LookupError):
        pass
    raise _Misfit(f"expected a {base.__name__}, which in JSON is like {example}")


def _member(stored: Any, kind: type[Enum]) -> Enum:
    with suppress(ValueError, TypeError):
        return kind(stored)
    return _choice(stored, list(kind), f"a {kind.__name__}")  # type: ignore[no-any-return]


def _choice(stored: Any, choices: list[Any], wanted: str) -> Any:
    forms = [_canonical(written(choice, sys.maxsize)) for choice in choices]
    if (form := _canonical(stored)) not in forms:
        raise _Misfit(f"expected {wanted}, which in JSON is one of {', '.join(forms):.300}")
    return choices[forms.index(form)]


def _model(stored: Any, kind: Any) -> Any:
    try:
        # From text, because a strict model takes a datetime as a string only there.
        return kind.model_validate_json(dumps(stored), by_name=True)
    except sys.modules["pydantic_core"].ValidationError as error:
        problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
        raise _Misfit(f"expected a {kind.__name__} ({'; '.join(problems)})") from None


def _record(annotation: Any, converter: Converter) -> Hook:
    def field(name: str) -> Any:
        hint = annotation_of(annotation, name)
        # None is let through, since `due: date = None` is common.
        return override(struct_hook=lambda stored, _: None if stored is None else converter.structure(stored, hint))

    # cattrs itself fills in a generic class's type variables.
    is_generic = hasattr(annotation, "__parameters__")
    fields = {} if is_generic else {name: field(name) for name in field_names(annotation, init_only=True)}
    hook = make_dict_structure_fn(annotation, converter, **fields)
    wanted = f"a {_name(annotation)}, which in JSON is an object"
    return lambda stored, kind: hook(_of(dict, stored, wanted), kind)


def _array(annotation: Any, converter: Converter) -> Hook:
    kind, members = ARRAYS[get_origin(annotation) or annotation], get_args(annotation)
    if kind is tuple and members and members[-1] is not ...:
        return _fixed(members, tuple, converter)
    as_list: Any = list[members[0] if members else Any]  # type: ignore[misc]
    hook = list_structure_factory(as_list, converter)
    return lambda stored, _: kind(hook(_of(list, stored, f"a {kind.__name__}, which in JSON is an array"), as_list))


def _named_tuple(kind: Any, converter: Converter) -> Hook:
    return _fixed(tuple(annotation_of(kind, name) for name in kind._fields), kind._make, converter)


def _fixed(members: tuple[Any, ...], make: Callable[[Any], Any], converter: Converter) -> Hook:
    def hook(stored: Any, _: Any) -> Any:
        if len(_of(list, stored, "a tuple, which in JSON is an array")) != len(members):
            raise _Misfit(f"expected {len(members)} members, but got {len(stored)}")
        return make(map(converter.structure, stored, members))

    return hook


def _mapping(annotation: Any, converter: Converter) -> Hook:
    keys, values = get_args(annotation)
    are_text = is_plain(dict[keys, Any])  # type: ignore[valid-type]

    def key(text: str) -> Any:
        if are_text:
            return text
        with suppress(Exception):
            if not isinstance(found := converter.structure(text, keys), str) or isinstance(found, Enum):
                return found
        try:
            return converter.structure(json.loads(text), keys)
        except json.JSONDecodeError:
            raise _Misfit(f"expected keys that are {_name(keys)}") from None

    return lambda stored, _: {
        key(text): converter.structure(value, values) for text, value in _of(dict, stored, "a dict").items()
    }


def _fits_as_it_is(stored: Any, member: Any) -> bool:
    kind = get_origin(member := bare(member)) or member
    if kind is Literal:
        return stored in get_args(member)
    json_type = dict if is_typed_dict(kind) else int | float if kind is float else kind
    return kind is Any or ((isinstance(kind, type)) and isinstance(stored, json_type))


def _union(warily: bool, annotation: Any, converter: Converter) -> Hook:
    """JSON is the member whose exact form it is; else a plain member that it fits; else the first that can read it."""
    members = [member for member in get_args(annotation) if member is not NoneType]
    plain = [member for member in members if is_plain(member)]

    def hook(stored: Any, _: Any) -> Any:
        if stored is None and NoneType in get_args(annotation):
            return None
        if len(members) == 1:
            return converter.structure(stored, members[0])
        fits = any(_fits_as_it_is(stored, member) for member in plain)
        readings = []
        for member in () if fits and warily else (member for member in members if member not in plain):
            with suppress(Exception):
                readings.append(found := converter.structure(stored, member))
                if _canonical(written(found, sys.maxsize)) == _canonical(stored):
                    return found
        if not fits and not readings:
            raise _Misfit(f"expected {' or '.join(map(_name, members))}")
        return stored if fits else readings[0]

    return hook


def _is_literal(annotation: Any) -> bool:
    return get_origin(annotation) is Literal


def _literal(stored: Any, annotation: Any) -> Any:
    return _choice(stored, list(get_args(annotation)), "a literal")


@cache
def _converter(warily: bool) -> Converter:
    converter = Converter(forbid_extra_keys=warily)
    # Later ones come first.
    factories: list[tuple[Callable[[Any], bool], Callable[[Any, Converter], Hook]]] = [
        (lambda kind: (get_origin(kind) or kind) in ARRAYS, _array),
        (lambda kind: get_origin(kind) in MAPPINGS, _mapping),
        (lambda kind: get_origin(kind) in UNIONS, partial(_union, warily)),
        (lambda kind: issubclass(kind, tuple) and hasattr(kind, "_fields"), _named_tuple),
        (lambda kind: is_record(get_origin(kind) or kind), _record),
    ]
    for predicate, factory in factories:
        converter.register_structure_hook_factory(predicate, partial(factory, converter=converter))  # type: ignore[call-arg]
    converter.register_structure_hook_func(is_model, _model)
    converter.register_structure_hook_func(is_plain, lambda stored, _: stored)
    # A literal is checked, because that is what tells one dataclass of a union from another.
    converter.register_structure_hook_func(_is_literal, _literal)
    converter.register_structure_hook_func(
        lambda kind: bare(kind) is not kind, lambda stored, kind: converter.structure(stored, bare(kind))
    )
    for kind in (*_SCALARS, Enum, str, int, float, Path):
        converter.register_structure_hook(kind, _scalar)
    return converter
