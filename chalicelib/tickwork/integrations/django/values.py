"""Arguments and return values: those that Django takes, as the plain JSON that a run stores."""

import json
from typing import Any

from tickwork.integrations.django.framework import normalize_json

# The limits of a run's result. They are checked here because Django's signal goes out before the result is stored.
_MAX_BYTES, _MAX_DEPTH = 1_048_576, 32

_dumps = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def plain_arguments(arguments: object) -> Any:
    """Raises TypeError or ValueError for what Django refuses, and for what wouldn't arrive equal."""
    normalized = normalize_json(arguments)
    if (plain := json.loads(_dumps(normalized))) != normalized:
        raise TypeError("The task's arguments have a dict with a key that isn't a string, as JSON's are. Use str().")
    return plain


def plain_return_value(value: object) -> Any:
    """Raises TypeError or ValueError for what Django refuses, and for what a run can't keep."""
    text = _dumps(normalize_json(value))
    if len(text) > _MAX_BYTES:
        raise ValueError(f"The return value is over {_MAX_BYTES:,} bytes as JSON. Store it, and return a reference.")
    if _depth(plain := json.loads(text)) > _MAX_DEPTH:
        raise ValueError(f"The return value is nested more than {_MAX_DEPTH} deep. Flatten it.")
    return plain


def _depth(value: object) -> int:
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return max(map(_depth, members), default=-1) + 1
