"""A task: a function, with the options that say how it is run."""

import inspect
import json
import re
import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, TypeVar

from tickwork.errors import DefinitionError
from tickwork.model.instants import Micros
from tickwork.model.names import DEFAULT_QUEUE
from tickwork.model.policies import Lock, Retry, Throttle
from tickwork.model.values import MAX_ARGUMENTS, dumps, json_size

Arguments = tuple[list[Any], dict[str, Any]]
Policy = TypeVar("Policy", Lock, Throttle)


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    name: str
    function: Callable[..., Any]
    timeout: Micros | None = None
    retry: Retry | None = None
    lock: Lock | None = None
    throttle: Throttle | None = None
    queue: str = DEFAULT_QUEUE
    expires: Micros | None = None
    isolate: bool = False

    def __post_init__(self) -> None:
        if inspect.isgeneratorfunction(self.function) or inspect.isasyncgenfunction(self.function):
            raise DefinitionError("the function is a generator, so calling it would run nothing. Remove the yield.")
        for policy in self.policies:
            for name in (re.split(r"[.\[]", field)[0] for _, field in _name_parts(policy) if field is not None):
                if name not in self.signature.parameters:
                    known = ", ".join(self.signature.parameters) or "none"
                    raise DefinitionError(
                        f"the {_kind(policy)}'s name uses {{{name}}}, but the function's parameters are: {known}."
                    )

    @property
    def policies(self) -> list[Lock | Throttle]:
        return [policy for policy in (self.lock, self.throttle) if policy]

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> inspect.BoundArguments:
        try:
            # Partially first, so that a mistyped keyword is named rather than the one it leaves missing.
            self.signature.bind_partial(*args, **kwargs)
            return self.signature.bind(*args, **kwargs)
        except TypeError as error:
            parameters = ", ".join(self.signature.parameters)
            raise DefinitionError(f"the arguments don't fit {self.name}({parameters}): {error}.") from None

    def _named_for(self, policy: Policy | None, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Policy | None:
        if policy is None:
            return None
        bound = self._bind(args, kwargs)
        bound.apply_defaults()
        try:
            name = policy.name.format_map(bound.arguments)
        except (LookupError, AttributeError, TypeError, ValueError) as error:
            problem = f"the arguments don't fill in {_kind(policy)} name {policy.name!r}: {error!r}."
            raise DefinitionError(problem) from None
        return policy if name == policy.name else replace(policy, name=name)

    def lock_for(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Lock | None:
        """The lock, with these arguments in its name."""
        return self._named_for(self.lock, args, kwargs)

    def throttle_for(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Throttle | None:
        """The throttle, with these arguments in its name."""
        return self._named_for(self.throttle, args, kwargs)


def _kind(policy: Lock | Throttle) -> str:
    return type(policy).__name__.lower()


def _name_parts(policy: Lock | Throttle) -> list[tuple[str, str | None]]:
    """The name's literal text, each piece with the field that follows it."""
    try:
        return [(text, field) for text, field, _, _ in string.Formatter().parse(policy.name)]
    except ValueError as error:
        raise DefinitionError(f"{_kind(policy)} name {policy.name!r}: {error}. Write a literal brace twice.") from None


def name_pattern(policy: Lock | Throttle) -> str:
    """A regular expression for every name that the policy's own can become."""
    return "".join(re.escape(text) + ("" if field is None else ".*") for text, field in _name_parts(policy))


def read_arguments(args: object, kwargs: object, task: TaskSpec | None) -> Arguments:
    """A private copy of a call's arguments, checked against the task if this program has its code."""
    args, kwargs = () if args is None else args, {} if kwargs is None else kwargs
    if not isinstance(args, list | tuple):
        raise DefinitionError(f"args is a {type(args).__name__}. Use a list: args=[value].")
    if isinstance(kwargs, Mapping) and 2 * (len(args) + len(kwargs)) - 1 > MAX_ARGUMENTS:
        raise DefinitionError(f"there are so many arguments that they are over the limit of {MAX_ARGUMENTS:,} bytes.")
    if not isinstance(kwargs, Mapping) or not all(isinstance(key, str) for key in kwargs):
        raise DefinitionError("kwargs must be a dict whose keys are parameter names.")
    names: list[str] = []
    if task:
        task._bind(args, kwargs)
        names = [name for name, p in task.signature.parameters.items() if p.kind < p.VAR_POSITIONAL]
    # Each comes with what JSON puts before it: a comma, and a keyword's name.
    positional = ((repr(names[at]) if at < len(names) else str(at + 1), 1, value) for at, value in enumerate(args))
    keywords = ((f"{key!r:.80}", len(dumps(key)) + 2, value) for key, value in kwargs.items())
    size = -1
    for label, before, value in chain(positional, keywords):
        size += before + json_size(value, f"argument {label}", MAX_ARGUMENTS)
        if size > MAX_ARGUMENTS:
            raise DefinitionError(
                f"with argument {label}, the arguments are over the limit of {MAX_ARGUMENTS:,} bytes."
            )
    if task:
        task.lock_for(args, kwargs)
        task.throttle_for(args, kwargs)
    return json.loads(dumps(args)), json.loads(dumps(dict(kwargs)))
