"""A task: a function, with the options that say how it is run."""

import inspect
import json
import re
import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tickwork.errors import DefinitionError
from tickwork.model.instants import Micros
from tickwork.model.names import DEFAULT_QUEUE
from tickwork.model.policies import Lock, Retry
from tickwork.model.values import MAX_ARGUMENTS, dumps, json_size

Arguments = tuple[list[Any], dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    name: str
    function: Callable[..., Any]
    timeout: Micros | None = None
    retry: Retry | None = None
    lock: Lock | None = None
    queue: str = DEFAULT_QUEUE
    expires: Micros | None = None
    isolate: bool = False

    def __post_init__(self) -> None:
        if inspect.isgeneratorfunction(self.function) or inspect.isasyncgenfunction(self.function):
            raise DefinitionError("the function is a generator, so calling it would run nothing. Remove the yield.")
        for name in self._lock_fields():
            if name not in self.signature.parameters:
                known = ", ".join(self.signature.parameters) or "none"
                raise DefinitionError(f"the lock's name uses {{{name}}}, but the function's parameters are: {known}.")

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def _lock_fields(self) -> list[str]:
        template = self.lock.name if self.lock else ""
        try:
            fields = [field for _, field, _, _ in string.Formatter().parse(template) if field is not None]
        except ValueError as error:
            raise DefinitionError(f"lock name {template!r}: {error}. Write a literal brace twice.") from None
        return [re.split(r"[.\[]", field)[0] for field in fields]

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> inspect.BoundArguments:
        try:
            # Partially first, so that a mistyped keyword is named rather than the one it leaves missing.
            self.signature.bind_partial(*args, **kwargs)
            return self.signature.bind(*args, **kwargs)
        except TypeError as error:
            parameters = ", ".join(self.signature.parameters)
            raise DefinitionError(f"the arguments don't fit {self.name}({parameters}): {error}.") from None

    def lock_for(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Lock | None:
        """The lock, with these arguments in its name."""
        if self.lock is None:
            return None
        bound = self._bind(args, kwargs)
        bound.apply_defaults()
        try:
            name = self.lock.name.format_map(bound.arguments)
        except (LookupError, AttributeError, TypeError, ValueError) as error:
            raise DefinitionError(f"the arguments don't fill in lock name {self.lock.name!r}: {error!r}.") from None
        return replace(self.lock, name=name)


def read_arguments(args: object, kwargs: object, task: TaskSpec | None) -> Arguments:
    """A private copy of a call's arguments, checked against the task if this program has its code."""
    args, kwargs = () if args is None else args, {} if kwargs is None else kwargs
    if not isinstance(args, list | tuple):
        raise DefinitionError(f"args is a {type(args).__name__}. Use a list: args=[value].")
    if not isinstance(kwargs, Mapping) or not all(isinstance(key, str) for key in kwargs):
        raise DefinitionError("kwargs must be a dict whose keys are parameter names.")
    names: list[str] = []
    if task:
        task._bind(args, kwargs)
        names = [name for name, p in task.signature.parameters.items() if p.kind < p.VAR_POSITIONAL]
    labelled = [(repr(names[at]) if at < len(names) else str(at + 1), value) for at, value in enumerate(args)]
    size = 0
    for label, value in labelled + [(f"{key!r:.80}", value) for key, value in kwargs.items()]:
        size += json_size(value, f"argument {label}", MAX_ARGUMENTS)
        if size > MAX_ARGUMENTS:
            raise DefinitionError(
                f"with argument {label}, the arguments are over the limit of {MAX_ARGUMENTS:,} bytes."
            )
    json_size(list(kwargs), "the arguments' names", MAX_ARGUMENTS // 16)
    if task:
        task.lock_for(args, kwargs)
    return json.loads(dumps(args)), json.loads(dumps(dict(kwargs)))
