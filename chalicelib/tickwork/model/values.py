"""Users' JSON values: which are accepted, and how large they may be.

The limits keep a run with its arguments, result, meta and every traceback inside DynamoDB's 400 KB.
"""

import json
import math
from itertools import islice

from tickwork.errors import DefinitionError

MAX_ARGUMENTS = 64_000
MAX_RESULT = 64_000
MAX_META = 32_000
MAX_DEPTH = 32

_CHANGED: dict[type, str] = {tuple: "Use a list.", set: "Use a list.", bytes: "Decode it, or use base64."}

dumps = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def _least_size(value: object) -> int:
    """Bytes that the value takes at least, besides its members' own. Printing a huge integer to find out is slow."""
    if isinstance(value, dict):
        return sum(len(key) + 3 for key in islice(value, MAX_ARGUMENTS) if isinstance(key, str)) + len(value)
    if isinstance(value, int):
        return value.bit_length() * 3 // 10
    return len(value) if isinstance(value, str | list | tuple) else 0


def json_size(value: object, what: str, limit: int, *, tuples: bool = False) -> int:
    """The value's size as JSON. It is refused unless it is within the limit and would come back equal."""
    too_large = DefinitionError(f"{what} is over the limit of {limit:,} bytes as JSON. Store it, and pass a reference.")
    pending: list[tuple[object, str, int]] = [(value, what, 0)]
    least = 0
    while pending:
        found, path, depth = pending.pop()
        least += _least_size(found)
        if least > limit:
            raise too_large
        if depth > MAX_DEPTH:
            raise DefinitionError(f"{what} is nested more than {MAX_DEPTH} deep, or contains itself.")
        if isinstance(found, dict):
            for key, member in found.items():
                if not isinstance(key, str):
                    raise DefinitionError(f"{path} has the key {key!r:.80}, but JSON keys are strings. Use str().")
                pending.append((member, f"{path}[{key!r:.40}]", depth + 1))
        elif isinstance(found, list) or (tuples and isinstance(found, tuple)):
            pending.extend((member, f"{path}[{at}]", depth + 1) for at, member in enumerate(found))
        elif isinstance(found, float) and not math.isfinite(found):
            raise DefinitionError(f"{path} is {found}, which JSON can't hold. Use None or a string.")
        elif found is not None and not isinstance(found, str | int | float):
            fix = _CHANGED.get(type(found), "Use strings, numbers, booleans, None, lists and dicts.")
            raise DefinitionError(f"{path} is a {type(found).__name__}, which isn't a JSON value. {fix}")
    try:
        size = len(dumps(value))
    except ValueError:
        raise DefinitionError(f"{what} holds an integer with too many digits. Use a string.") from None
    if size > limit:
        raise too_large
    return size


def clip(text: str, limit: int) -> str:
    """The text's start and end, within `limit` bytes as JSON."""
    keep = limit // 2
    clipped = text
    while len(clipped) > limit or len(dumps(clipped)) > limit:
        keep = keep * 9 // 10
        clipped = f"{text[:keep]} [...] {text[len(text) - keep :]}"
    return clipped
