"""Making moto's writes atomic, and sparing it the work that grows with the table and the queues. No answer changes.

Each shortcut runs under the lock of `atomic_moto`, so nothing else sees its temporary changes.
"""

import copy
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, wraps
from typing import Any
from unittest.mock import patch

from moto.core.responses import ActionResult
from moto.core.utils import method_names_from_class, unix_time_millis
from moto.dynamodb.comparisons import ConditionExpressionParser
from moto.dynamodb.models import DynamoDBBackend
from moto.dynamodb.models.dynamo_type import DynamoType, Item
from moto.dynamodb.models.table import Table
from moto.dynamodb.models.utilities import dynamo_json_dump, dynamo_to_dict
from moto.dynamodb.responses import DynamoHandler
from moto.sqs.models import Message, Queue, SQSBackend
from moto.sqs.responses import SQSResponse

# The operations whose answers hold nothing but items, keys and counts.
ITEM_OPERATIONS = frozenset(
    ("GetItem", "BatchGetItem", "Query", "PutItem", "UpdateItem", "DeleteItem", "TransactWriteItems")
)
DYNAMODB_LOCK = threading.RLock()
_SQS_LOCK = threading.RLock()

_serialized = DynamoHandler.serialized
_method_names = cache(method_names_from_class)
_lex = ConditionExpressionParser._lex_condition_expression
_query = Table.query
_transact = DynamoDBBackend.transact_write_items
_get_queue_attributes = SQSBackend.get_queue_attributes
_ATTRIBUTES = Queue.BASE_ATTRIBUTES
_UNCOUNTED = [name for name in _ATTRIBUTES if not name.startswith("ApproximateNumber")]


@contextmanager
def atomic_moto() -> Iterator[None]:
    """Lets moto handle one request at a time for each service, while the block lasts.

    moto checks a condition and writes in two steps, so under threads two writers could both win.
    """

    def one_at_a_time(handler: Any, lock: Any) -> Any:
        call_action = handler.call_action

        @wraps(call_action)
        def locked(self: Any) -> Any:
            with lock:
                return call_action(self)

        return patch.object(handler, "call_action", locked)

    with one_at_a_time(DynamoHandler, DYNAMODB_LOCK), one_at_a_time(SQSResponse, _SQS_LOCK):
        yield


@contextmanager
def shortcuts() -> Iterator[None]:
    """Puts the quicker functions of this module in the place of moto's own, while the block lasts."""
    with (
        patch.object(DynamoHandler, "serialized", _serialized_plainly),
        patch("moto.dynamodb.responses.dynamo_to_dict", _to_plain),
        patch.object(ConditionExpressionParser, "_lex_condition_expression", _lex_once),
        patch.object(Table, "query", _query_one_partition),
        patch.object(DynamoDBBackend, "transact_write_items", _transact_without_copying_items),
        patch.object(Queue, "messages", property(_visible_messages)),
        patch.object(Queue, "BASE_ATTRIBUTES", _UNCOUNTED),
        patch.object(SQSBackend, "get_queue_attributes", _attributes_as_asked),
        patch("moto.core.responses.method_names_from_class", _method_names),
    ):
        yield


def item_answer(result: ActionResult) -> tuple[int, dict[str, Any], str]:
    """Returns the status, headers and body that answer one of `ITEM_OPERATIONS` with `result`."""
    return 200, {"Content-Type": "application/x-amz-json-1.0"}, dynamo_json_dump(result.result or {})


def _serialized_plainly(handler: DynamoHandler, result: ActionResult) -> Any:
    """moto tries each of ten types, under several spellings, for each attribute of each item."""
    if isinstance(result.result, Exception) or handler._get_action() not in ITEM_OPERATIONS:
        return _serialized(handler, result)
    status, headers, body = item_answer(result)
    return status, headers | handler.response_headers, body


def _to_plain(value: Any) -> Any:
    """moto runs an import statement for each value in an answer. The commonest kinds needn't reach it."""
    if type(value) is DynamoType and type(value.value) is str and value.type in ("S", "N"):
        return {value.type: value.value}
    if isinstance(value, dict) and not hasattr(value, "to_json"):
        return {name: _to_plain(member) for name, member in value.items()}
    if type(value) is list:
        return [_to_plain(member) for member in value]
    return value if type(value) in (str, int) else dynamo_to_dict(value)


def _lex_once(parser: ConditionExpressionParser) -> deque[Any]:
    """moto splits a condition into words twice for each write, and the same few conditions come again and again."""
    return deque(_words_of(parser.condition_expression))


@lru_cache(maxsize=1024)
def _words_of(expression: str | None) -> tuple[Any, ...]:
    return tuple(_lex(ConditionExpressionParser(expression, None, None)))


def _query_one_partition(table: Table, hash_key: DynamoType | None, *args: Any, **options: Any) -> Any:
    """moto sorts the whole table for each query, and then picks out the partition and sorts that."""
    conditions = options.get("hash_key_conditions")
    if not conditions or not table.range_key_attr:
        return _query(table, hash_key, *args, **options)
    name, wanted = conditions[0]
    if name == table.hash_key_attr:
        items: list[Item] = list(table.items.get(wanted, {}).values())
    else:
        everything = (item for partition in table.items.values() for item in partition.values())
        items = [item for item in everything if name in item.attrs and item.attrs[name] == wanted]
    vars(table)["all_items"] = lambda: items
    try:
        return _query(table, hash_key, *args, **options)
    finally:
        del vars(table)["all_items"]


def _transact_without_copying_items(backend: DynamoDBBackend, writes: list[dict[str, Any]]) -> None:
    """moto copies every item in case it has to roll back, though only an update changes one in place."""
    if any("Update" in write for write in writes):
        _transact(backend, writes)
        return
    with patch.object(Table, "__deepcopy__", _sharing_items, create=True):
        _transact(backend, writes)


def _sharing_items(table: Table, memo: object) -> Table:
    backup = copy.copy(table)
    partitions = {key: dict(found) if isinstance(found, dict) else found for key, found in table.items.items()}
    backup.items = defaultdict(dict, partitions)
    return backup


def _visible_messages(queue: Queue) -> list[Message]:
    """moto reads the clock twice for each message."""
    now = unix_time_millis()
    return [message for message in queue._messages if message.visible_at < now and message.delayed_until <= now]


def _attributes_as_asked(backend: SQSBackend, queue_name: str, attribute_names: list[str]) -> dict[str, Any]:
    """moto counts a queue's messages whenever it looks at any attribute: several times for each message."""
    asked = [name for name in _ATTRIBUTES if {name, "All"} & set(attribute_names or ())]
    with patch.object(Queue, "BASE_ATTRIBUTES", list(dict.fromkeys([*_UNCOUNTED, *asked]))):
        if asked and set(asked) == set(attribute_names):
            found = backend.get_queue(queue_name).attributes
            return {name: found[name] for name in asked if found[name] is not None}
        return _get_queue_attributes(backend, queue_name, attribute_names)
