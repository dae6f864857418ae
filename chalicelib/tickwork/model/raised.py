"""An exception as data, so that a replay and a parent see the same class of error as the code that raised it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from tickwork.errors import DefinitionError, StepFailed
from tickwork.model.instants import Micros
from tickwork.model.policies import GiveUp, Retry, RetryAfter
from tickwork.model.stored import Extensible
from tickwork.model.values import clip, dumps, json_size

_MAX_TEXT = 1000
# Each of an exception's arguments and attributes is kept if it is JSON of at most this size.
_MAX_PART = 2000
_MOST_PARTS = 8
_MOST_MEMBERS = 3


def misuse(message: str) -> DefinitionError:
    """The task uses its steps in a way that can't give the right result. Trying again wouldn't change that."""
    error = DefinitionError(message)
    error.is_final = True
    return error


@dataclass(frozen=True)
class Raised(Extensible):
    # Its class and that class's bases, each as "module:name".
    kinds: tuple[str, ...]
    text: str = ""
    args: list[Any] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)


class Verdict(NamedTuple):
    """Whether an error may be tried again, and the delay that it asked for."""

    retryable: bool
    delay: Micros | None = None


def leaves(error: BaseException) -> list[BaseException]:
    """An exception itself or, if it is a group, all that are inside it."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in leaves(member)]
    return [error]


def chain_of(error: BaseException | None) -> list[BaseException]:
    """An exception with its members, and all that it was raised from or during."""
    found: dict[int, BaseException] = {}
    pending = [error]
    while pending:
        if (each := pending.pop()) is not None and id(each) not in found:
            found[id(each)] = each
            pending += [each.__cause__, each.__context__, *leaves(each)]
    return list(found.values())


def root_cause(error: BaseException) -> BaseException:
    """What the innermost step raised, if the error is a step's failure. A group of those gives its first's."""
    first = next((each for each in leaves(error) if isinstance(each, StepFailed)), None)
    return error if first is None else root_cause(first.__cause__) if first.__cause__ else first


def judge(error: BaseException, retry: Retry | None) -> Verdict:
    """A step that has failed has had its tries, so its failure is never retried."""
    members = leaves(error)
    if any(isinstance(each, GiveUp | StepFailed) or _is_misuse(each) for each in members):
        return Verdict(False)
    delay = max((each.delay for each in members if isinstance(each, RetryAfter)), default=None)
    is_covered = retry is not None and any(retry.covers(type(each)) for each in (error, *members))
    return Verdict(delay is not None or is_covered, delay)


def _is_misuse(error: BaseException) -> bool:
    return isinstance(error, DefinitionError) and error.is_final


def in_words(error: BaseException) -> str:
    return f"{type(error).__name__}: {_text(error)}".removesuffix(": ")


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<exception str() failed>"


def _name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _fits(value: object) -> bool:
    with suppress(DefinitionError):
        return bool(json_size(value, "", _MAX_PART))
    return False


def describe(error: BaseException) -> tuple[Raised, ...]:
    """The exception and, after a group, the first of its members."""
    members = leaves(error)[:_MOST_MEMBERS] if isinstance(error, BaseExceptionGroup) else []
    return tuple(map(_describe_one, (error, *members)))


def _describe_one(error: BaseException) -> Raised:
    kinds = tuple(_name(kind) for kind in type(error).__mro__ if issubclass(kind, BaseException))
    text = clip(error.message if isinstance(error, BaseExceptionGroup) else _text(error), _MAX_TEXT)
    args = list(error.args) if _fits(list(error.args)) else [text]
    own = {name: getattr(error, name) for name in ("errno", "strerror", "filename") if isinstance(error, OSError)}
    found = {name: value for name, value in own.items() if value is not None} | vars(error)
    attributes = dict([(name, value) for name, value in found.items() if _fits(value)][:_MOST_PARTS])
    return Raised(kinds, text, *json.loads(dumps([args, attributes])))


def rebuild(raised: tuple[Raised, ...]) -> BaseException | None:
    """An exception of the same class, made without calling its `__init__`. Nothing is imported for it."""
    if not raised:
        return None
    loaded = {_name(kind): kind for kind in _subclasses(BaseException)}
    members = [_rebuild_one(each, loaded, []) for each in raised[1:]]
    return _rebuild_one(raised[0], loaded, members)


def _subclasses(kind: type) -> Iterator[type]:
    yield kind
    each: type
    for each in type.__subclasses__(kind):
        yield from _subclasses(each)


def _rebuild_one(raised: Raised, loaded: dict[str, Any], members: list[BaseException]) -> BaseException:
    """A class that isn't loaded, or can't be made so, has a stand-in of its name under the nearest base that can."""
    module, _, name = raised.kinds[0].partition(":")
    namespace = {"__module__": module, "__qualname__": name, "__str__": lambda _: raised.text}
    for base in filter(None, map(loaded.get, raised.kinds)):
        with suppress(Exception):
            kind: Any = base if _name(base) == raised.kinds[0] else type(name.rpartition(".")[2], (base,), namespace)
            if members:
                return cast(BaseException, BaseExceptionGroup.__new__(kind, raised.text, members))
            error: BaseException = kind.__new__(kind)
            error.args = tuple(raised.args)
            for attribute, value in json.loads(dumps(raised.attributes)).items():
                with suppress(AttributeError):
                    object.__setattr__(error, attribute, value)
            return error
    return Exception(raised.text)
