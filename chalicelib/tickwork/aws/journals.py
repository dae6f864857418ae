"""Reading and deleting a run's journal, which is one partition of the table."""

from collections.abc import Iterator
from typing import TypeVar

from tickwork.aws.items import Item, Key, from_item
from tickwork.aws.table import Table
from tickwork.errors import StateError
from tickwork.model.steps import ChildOutcome, JournalItem, LogEntry

J = TypeVar("J", bound=JournalItem)


class Journals:
    def __init__(self, table: Table) -> None:
        self._table = table

    def _read(
        self, kind: type[J], first: Key, last: str, page: int | None = None, *, forward: bool = True
    ) -> Iterator[J]:
        within = Item.sk.between(first.sk, last)
        for raws in self._table.pages(first.pk, within, limit=page, growth=4, scan_index_forward=forward):
            for raw in raws:
                if not isinstance(found := from_item(raw), kind) or found.fault:
                    # Passing over it would run a finished step again.
                    raise StateError(f"The steps of run {first.name} are damaged: {found.fault}.")
                yield found

    def log(self, journal: str, start: int = 0) -> Iterator[LogEntry]:
        """The entries from number `start` on, a megabyte to a request."""
        return self._read(LogEntry, Key.of(LogEntry(journal=journal, number=start)), "log#~")

    def length(self, journal: str) -> int:
        last = next(self._read(LogEntry, Key.of(LogEntry(journal=journal)), "log#~", 1, forward=False), None)
        return last.number + 1 if last else 0

    def steps(self, journal: str) -> dict[str, LogEntry]:
        """The latest entry of each step, in the order in which they were first written."""
        return {entry.name: entry for entry in self.log(journal) if entry.name is not None}

    def outcomes(self, journal: str, group: str, start: int = 0, page: int | None = None) -> Iterator[ChildOutcome]:
        """Those of one round's children, by position. With `page`, the first request reads only so many."""
        first = Key.of(ChildOutcome(journal=journal, group=group, position=start))
        return self._read(ChildOutcome, first, f"child#{group}#~", page)

    def keys(self, journal: str, limit: int) -> list[Key]:
        pages = self._table.pages(Key.of_journal(journal).pk, limit=limit, attributes_to_get=["pk", "sk"])
        return [Key.of_raw(raw) for raw in next(pages)]
