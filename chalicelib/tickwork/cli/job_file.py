"""Reading the jobs of `tickwork add --file`."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tickwork.errors import DefinitionError

_SPACE = re.compile(r"\s*")
# A schedule may also be a number of seconds.
_REQUIRED: dict[str, type | tuple[type, ...]] = {"name": str, "task": str, "schedule": (str, int, float)}


def read_entries(data: bytes) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each job, after its place in the file. The file has JSON objects one after another, or a list of them."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise DefinitionError(f"The file isn't UTF-8: byte {error.start:,} can't be read. Save it as UTF-8.") from None
    for line, value in _values(text):
        for position, entry in enumerate(value if isinstance(value, list) else [value], 1):
            place = f"Entry {position}" if isinstance(value, list) else f"Line {line}"
            if not isinstance(entry, dict) or not all(
                isinstance(entry.get(key), kind) for key, kind in _REQUIRED.items()
            ):
                raise DefinitionError(f'{place} must be an object whose "name", "task" and "schedule" are text.')
            yield place, entry


def _values(text: str) -> Iterator[tuple[int, object]]:
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        start = space.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise DefinitionError(f"Line {error.lineno}, column {error.colno} isn't JSON: {error.msg}.") from None
        except (ValueError, RecursionError):
            raise DefinitionError(f"Line {line} holds a value that is too large or too deeply nested.") from None
        yield line, value
