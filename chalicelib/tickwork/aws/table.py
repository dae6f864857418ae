"""Consistent reads and guarded writes.

There is one kind of write: a whole record, with a fresh version, on condition of the version that was read.
So whatever a decision was based on (the owner, the lease, the cursor) still holds when the write lands.
"""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Protocol, TypeVar, cast

from pynamodb.connection import Connection
from pynamodb.connection.base import MetaTable
from pynamodb.expressions.condition import Condition

from tickwork.aws.clients import Clients, error_code, translated
from tickwork.aws.items import CONTROL, DECLARED, Item, Key, RawItem, from_item, shelving, to_item
from tickwork.errors import AwsError, RunNotFound
from tickwork.model import names
from tickwork.model.instants import Micros
from tickwork.model.jobs import StoredJob
from tickwork.model.locks import StoredLock, Ticket
from tickwork.model.runs import StoredRun
from tickwork.model.stored import Control, Declared, Deployment, Halt, Stored, Ticks
from tickwork.model.wakeups import Wakeup

S = TypeVar("S", bound=Stored)
T = TypeVar("T")

LINE_PAGE = 10
_MAX_TRIES = 30
_BATCH_GET = 100


class Clock(Protocol):
    def now(self) -> Micros: ...

    def sleep(self, seconds: float) -> None: ...


class Conflict(Exception):
    """The item isn't as it was read. After a lost response, the write may have landed before the other's did."""


def is_throttling(error: Exception) -> bool:
    return error_code(error.__cause__).startswith(
        ("Throttling", "ProvisionedThroughputExceeded", "RequestLimitExceeded")
    )


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while chunk := list(islice(rest, size)):
        yield chunk


class _Connection(Connection):
    """PynamoDB on Tickwork's client, with Tickwork's errors."""

    def __init__(self, clients: Clients) -> None:
        super().__init__()
        self._clients = clients
        schema = Item._get_schema()
        layout = {
            "TableName": clients.settings.stack,
            "KeySchema": schema["key_schema"],
            "AttributeDefinitions": schema["attribute_definitions"],
            "GlobalSecondaryIndexes": [
                {"IndexName": index["index_name"], "KeySchema": index["key_schema"]}
                for index in schema["global_secondary_indexes"]
            ],
        }
        self.add_meta_table(MetaTable(layout))

    @property
    def client(self) -> Any:
        return self._clients.client("dynamodb")

    def dispatch(self, operation_name: str, operation_kwargs: dict[str, Any]) -> dict[str, Any]:
        settings = self._clients.settings
        try:
            with translated(f"use table {settings.stack!r}"):
                return super().dispatch(operation_name, operation_kwargs)
        except AwsError as error:
            code = error_code(error.__cause__)
            reasons = {reason.code for reason in getattr(error.__cause__, "cancellation_reasons", ()) if reason}
            if {code.removesuffix("Exception"), *reasons} & {"ConditionalCheckFailed", "TransactionConflict"}:
                raise Conflict from None
            if code == "ResourceNotFoundException":
                raise settings.not_deployed(f"Table {settings.stack!r}") from None
            raise


def unchanged(record: Stored) -> Condition:
    if record.version is None:
        return Item.version.does_not_exist()
    return cast(Condition, Item.version == record.version)


def guard(record: Stored, version: str) -> Condition:
    # The second clause is for the SDK, which sends a write again when its response is lost.
    return cast(Condition, unchanged(record) | (Item.version == version))


class Table:
    def __init__(self, clients: Clients, clock: Clock, history: Micros) -> None:
        self.name = clients.settings.stack
        self._connection = _Connection(clients)
        self._clock = clock
        self._history = history

    def get(self, key: Key) -> Stored | None:
        raw = self._connection.get_item(self.name, *key, consistent_read=True).get("Item")
        return from_item(raw) if raw else None

    def get_raw(self, keys: Iterable[Key]) -> dict[Key, RawItem]:
        found = {}
        for chunk in chunks(dict.fromkeys(keys), _BATCH_GET):
            wanted = [{"pk": {"S": key.pk}, "sk": {"S": key.sk}} for key in chunk]
            for _ in self.tries():
                request = {"RequestItems": {self.name: {"Keys": wanted, "ConsistentRead": True}}}
                answer = self._connection.dispatch("BatchGetItem", request)
                found.update({Key.of_raw(raw): raw for raw in answer["Responses"].get(self.name, [])})
                if not (wanted := answer.get("UnprocessedKeys", {}).get(self.name, {}).get("Keys")):
                    break
        return found

    def get_all(self, keys: Iterable[Key]) -> dict[Key, Stored]:
        return {key: from_item(raw) for key, raw in self.get_raw(keys).items()}

    def pages(self, partition: str, within: Condition | None = None, **options: Any) -> Iterator[list[RawItem]]:
        """A query's pages, each fetched when it is wanted. Queries of the table itself are consistent."""
        options["consistent_read"] = "index_name" not in options
        while True:
            page = self._connection.query(self.name, partition, within, **options)
            yield page["Items"]
            if "LastEvaluatedKey" not in page:
                return
            options["exclusive_start_key"] = page["LastEvaluatedKey"]

    def reread(self, record: S) -> S | None:
        return cast(S | None, self.get(Key.of(record)))

    def job(self, name: str) -> StoredJob:
        return cast(StoredJob | None, self.get(Key.of_job(name))) or StoredJob.blank(name)

    def jobs(self, wanted: Sequence[str]) -> list[StoredJob]:
        found = self.get_all(map(Key.of_job, wanted))
        return [cast(StoredJob | None, found.get(Key.of_job(name))) or StoredJob.blank(name) for name in wanted]

    def run(self, run: str) -> StoredRun | None:
        try:
            return cast(StoredRun | None, self.get(Key.of_run(run)))
        except RunNotFound:
            return None

    def unfinished(self, run: str | None) -> StoredRun | None:
        found = self.run(run) if run else None
        return None if found is None or found.finished else found

    def target(self, wakeup: Wakeup) -> tuple[StoredJob | StoredRun | None, Halt]:
        """What a wake-up is about, and the halt switch, in one request."""
        key, switch = Key.of_job(wakeup.name) if wakeup.kind == "job" else Key.of_run(wakeup.name), Key.of(Halt())
        found = self.get_all([key, switch])
        return cast(StoredJob | StoredRun | None, found.get(key)), cast(Halt, found.get(switch, Halt()))

    def control(self) -> Control:
        found: dict[type, Any] = {type(each): each for page in self.pages(CONTROL) for each in map(from_item, page)}
        return Control(found.get(Halt, Halt()), found.get(Ticks, Ticks()), found.get(Deployment, Deployment()))

    def declared(self) -> dict[str, Declared]:
        return {raw["sk"]["S"]: cast(Declared, from_item(raw)) for page in self.pages(DECLARED) for raw in page}

    def lock(self, name: str) -> tuple[StoredLock, list[Ticket]]:
        """A lock and the front of its line, in one request."""
        found = [from_item(raw) for raw in next(self.pages(Key.of_lock(name).pk, limit=LINE_PAGE + 1))]
        lock = found[0] if found and isinstance(found[0], StoredLock) else StoredLock(name=name)
        return lock, [each for each in found if isinstance(each, Ticket) and not each.fault]

    def _put(self, record: S) -> tuple[S, dict[str, Any]]:
        version = names.new_token()
        saved = replace(record, version=version)
        attributes = to_item(saved, self._clock.now(), self._history).serialize()
        return saved, self._request(record, guard(record, version), key="Item", attributes=attributes)

    def _request(self, record: Stored, condition: Condition | None, **options: Any) -> dict[str, Any]:
        return self._connection.get_operation_kwargs(self.name, *Key.of(record), condition=condition, **options)

    def save(self, record: S) -> S:
        """Writes the record if the item is as it was read, or is absent for a new record. Else raises Conflict."""
        saved, request = self._put(record)
        self._connection.dispatch("PutItem", request)
        return saved

    def create(self, record: S) -> S:
        """Writes a new record, or returns the one that is there already."""
        for _ in self.tries():
            try:
                return self.save(record)
            except Conflict:
                if existing := self.reread(record):
                    return existing
        raise AssertionError

    def change(self, record: S, edit: Callable[[S], S | None]) -> S:
        """Applies `edit`, to a fresh read after each conflict, until it lands or returns None. Returns the item."""
        for _ in self.tries():
            edited = edit(record)
            if edited is None or edited is record:
                return record
            try:
                return self.save(edited)
            except Conflict:
                record = self.reread(record) or replace(record, version=None)
        raise AssertionError

    def transact(self, saves: Sequence[Stored], deletes: Sequence[Stored] = (), marker: Stored | None = None) -> None:
        """Writes all or nothing, on condition of each saved record's version and of the marker's."""
        self._connection.transact_write_items(
            [self._request(marker, unchanged(marker))] if marker else [],
            [self._request(record, None) for record in deletes],
            [self._put(record)[1] for record in saves],
            [],
        )

    def delete(self, record: Stored) -> None:
        self._connection.dispatch("DeleteItem", self._request(record, None))

    def set_aside(self, record: StoredJob | StoredRun, fault: str) -> bool:
        """Takes an item out of the `due` index and marks it, keeping its body. False if that was done already."""
        version = names.new_token()
        actions = [Item.version.set(version), Item.fault.set(fault), Item.shard.remove(), Item.due.remove()]
        if shelved := shelving(replace(record, fault=fault), self._clock.now()):
            actions += [Item.shelf.set(shelved[0]), Item.place.set(shelved[1])]
        condition = guard(record, version) & Item.due.exists()
        try:
            self._connection.dispatch("UpdateItem", self._request(record, condition, actions=actions))
        except Conflict:
            return False
        return True

    def tries(self) -> Iterator[int]:
        """For a loop that goes round after a conflict: backs off once that keeps happening, and in the end raises."""
        for number in range(_MAX_TRIES):
            if number > 2:
                self._clock.sleep(random.uniform(0, 0.01 * number))
            yield number
        raise AwsError(f"Table {self.name!r} stayed too busy for {_MAX_TRIES} tries.")
