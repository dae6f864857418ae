"""Log lines, as a person would read them."""

import json
import time
from contextlib import suppress
from datetime import datetime
from typing import Any

import click

_COLOURS = {"succeeded": "green", "failed": "red", "error": "red", "missed": "yellow", "retrying": "yellow"}
_OUTCOMES = {"run.finished": None, "run.retrying": "retrying", "run.continuing": "continuing"}
_QUIET = ("tick", "run.started")
_INDENT = " " * 21


def as_text(text: object) -> str:
    """With every control character spelled out, so that none can act on the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text).expandtabs())


def say(label: str, text: str) -> None:
    first, *rest = text.split("\n")
    colour = _COLOURS.get(label)
    head = f"{click.style(time.strftime('%H:%M:%S'), dim=True)}  {click.style(f'{as_text(label):<10}', fg=colour, bold=True)}"
    click.echo("\n".join([f"{head} {as_text(first)}", *(_INDENT + as_text(line) for line in rest)]))


def show(line: str) -> None:
    """Prints a line of a dispatcher's or a worker's output, unless it is routine."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        if line.startswith("{"):
            _show_entry(json.loads(line))
            return
    say("", line)


def _show_entry(entry: dict[str, Any]) -> None:
    action, level, name = entry["action"], str(entry["level"]).lower(), entry.get("job") or entry.get("task")
    if action in _OUTCOMES:
        say(_OUTCOMES[action] or entry["state"], _outcome(name, entry))
    elif action == "task.output":
        text = "\n".join(str(entry[key]) for key in ("message", "exception") if entry.get(key))
        if text:
            say("", f"{name} | {'' if level == 'info' else level.upper() + ': '}{text}")
    elif action not in _QUIET:
        routine = action.removeprefix("job.") if action.startswith("job.") else ""
        say(routine if level == "info" else level, f"{name}: {entry['message']}" if name else str(entry["message"]))


def _outcome(name: object, entry: dict[str, Any]) -> str:
    parts = [f"{name!s:<16}", f"due {datetime.fromisoformat(entry['scheduled_at']).astimezone():%H:%M:%S}"]
    if (duration := entry.get("Duration")) is not None:
        milliseconds = duration[0] if isinstance(duration, list) else duration
        parts.append(f"took {milliseconds:.0f} ms" if milliseconds < 1000 else f"took {milliseconds / 1000:.1f} s")
    if entry.get("attempt", 0) > 1:
        parts.append(f"attempt {entry['attempt']}")
    if cause := entry.get("error") or entry.get("reason"):
        parts += [as_text(cause), f"(tickwork run {entry['run_id']})"]
    return "  ".join(parts)
