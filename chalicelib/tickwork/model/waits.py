"""Why a queued run isn't running. The English for it is made here, and is never read back."""

from dataclasses import dataclass
from typing import Literal

from tickwork.model.stored import Extensible

WaitKind = Literal["turn", "lock", "deploy", "retry", "continuation"]

_ENGLISH: dict[WaitKind, str] = {
    "turn": "waiting for the job's turn",
    "lock": "waiting for lock {name!r}",
    "deploy": "waiting for a deploy: no task named {name!r} is declared in the worker's code",
    "retry": "waiting for attempt {name}",
    "continuation": "continuing in a new invocation",
}


@dataclass(frozen=True)
class Wait(Extensible):
    kind: WaitKind
    # The name of the lock, or of whatever else is waited for.
    name: str = ""

    def in_english(self) -> str:
        return _ENGLISH[self.kind].format(name=self.name)
