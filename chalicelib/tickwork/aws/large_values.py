"""Writing large values apart from their records, and reading them back.

A value's watch is written before its chunks, and they before the record that points at them. So no record points at
a value that isn't there, and no chunk is left without a watch to delete it.
"""

import json
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

from tickwork.aws.items import Key
from tickwork.errors import StateError
from tickwork.model.instants import MINUTE, SECOND, Micros
from tickwork.model.jobs import Definition, StoredJob
from tickwork.model.large_values import BRACKETS, CHUNK_SIZE, MAX_INLINE, Chunk, LargeValue, Use, arguments_text
from tickwork.model.lines import Watch
from tickwork.model.runs import RunState, StoredRun
from tickwork.model.stored import Stored
from tickwork.model.tasks import Arguments
from tickwork.model.values import dumps

if TYPE_CHECKING:
    from tickwork.aws.table import Table, Timekeeper

S = TypeVar("S", bound=Stored)

# Arguments of up to this size leave the rest of a running run room within one write unit.
_LIGHT = 400
# No writer takes this long from a value's watch to its record.
_WRITING: Micros = 60 * MINUTE


class LargeValues:
    def __init__(self, table: "Table", clock: "Timekeeper") -> None:
        self._table = table
        self._clock = clock
        # A worker reads a run's arguments at each gate, and a writer shows what it has just stored.
        self._text = lru_cache(maxsize=4)(self._read_text)

    def write(self, use: Use, holder: str, text: str) -> LargeValue:
        """Stores JSON text. Doing so again only puts off its deletion."""
        value = LargeValue.of(use, holder, text)
        watch = self._table.stored(Watch(kind="value", name=value.label))
        self._table.change(watch, Watch.put_off, self._clock.now() + _WRITING)
        there = self._table.get_raw(_keys(value)) if watch.version else {}
        for number, key in enumerate(_keys(value)):
            if key not in there:
                piece = text[number * CHUNK_SIZE : (number + 1) * CHUNK_SIZE]
                self._table.create(Chunk(label=value.label, number=number, text=piece))
        return value

    def read(self, value: LargeValue) -> Any:
        """Raises `StateError` if the value has been deleted, which is after the history of all that had it."""
        return json.loads(self._text(value))

    def _read_text(self, value: LargeValue) -> str:
        found = self._table.get_all(_keys(value))
        text = "".join(cast(Chunk, found[key]).text for key in _keys(value) if key in found)
        if len(text) != value.size:
            raise StateError(f"A value of {value.size:,} bytes that {value.holder} had has expired with history.")
        return text

    def delete(self, watch: Watch) -> None:
        """Deletes a value with its watch. Raises `Conflict` if a writer has wanted the value since that was read."""
        chunks = [Chunk(label=watch.name, number=number) for number in LargeValue.from_label(watch.name).chunk_numbers]
        self._table.delete_if_unchanged(self._table.transact([watch], chunks)[0])

    def arguments(self, record: StoredRun | Definition) -> Arguments:
        if record.large_arguments is None:
            return record.args, record.kwargs
        args, kwargs = self.read(record.large_arguments)
        return args, kwargs

    def result(self, run: StoredRun) -> Any:
        return run.result if run.large_result is None else self.read(run.large_result)

    def arranged(self, record: S) -> S:
        """The record as it is to be stored, once any value that doesn't belong in it has been written apart."""
        if isinstance(record, StoredRun):
            return cast(S, self._with_result_arranged(self._with_arguments_arranged(record)))
        if isinstance(record, StoredJob):
            text = arguments_text(record.definition.args, record.definition.kwargs)
            if len(text) > MAX_INLINE + BRACKETS:
                value = self.write("job", record.name, text)
                definition = replace(record.definition, args=[], kwargs={}, large_arguments=value)
                return cast(S, replace(record, definition=definition))
        return record

    def _with_arguments_arranged(self, run: StoredRun) -> StoredRun:
        """Arguments that format 1 can hold leave the item only while a running run is being written again and again."""
        is_busy = run.state is RunState.RUNNING and bool(
            run.progress or run.meta or (run.attempts and self._clock.now() > run.attempts[-1].started + 5 * SECOND)
        )
        if run.large_arguments:
            if run.state is RunState.RUNNING or run.large_arguments.size > MAX_INLINE + BRACKETS:
                return run
            args, kwargs = self.arguments(run)
            return replace(run, args=args, kwargs=kwargs, large_arguments=None)
        text = arguments_text(run.args, run.kwargs)
        if len(text) > MAX_INLINE + BRACKETS or (is_busy and run.may_shed_arguments):
            return replace(run, args=[], kwargs={}, large_arguments=self.write("arguments", run.id, text))
        return replace(run, may_shed_arguments=True) if run.version is None and len(text) > _LIGHT else run

    def _with_result_arranged(self, run: StoredRun) -> StoredRun:
        if run.result is None or len(text := dumps(run.result)) <= MAX_INLINE:
            return run
        return replace(run, result=None, large_result=self.write("result", run.id, text))


def _keys(value: LargeValue) -> list[Key]:
    return [Key.of(Chunk(label=value.label, number=number)) for number in value.chunk_numbers]
