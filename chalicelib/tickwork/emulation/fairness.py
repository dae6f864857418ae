"""SQS's fair queues, which moto accepts and ignores: a group that floods a queue gives way to the others."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from moto.sqs.models import Message, SQSBackend

# Groups that haven't been served for this many messages are forgotten, and so go first again.
_REMEMBERED = 10_000


@contextmanager
def fair_queues() -> Iterator[None]:
    """Each message that is received is the oldest of the group that was served longest ago."""
    receive, turns = SQSBackend.receive_message, itertools.count()
    served: dict[tuple[str, str | None], int] = {}

    def receive_fairly(backend: SQSBackend, queue_name: str, *args: Any, **options: Any) -> list[Message]:
        queue = backend.get_queue(queue_name)
        if not queue.fifo_queue and (visible := queue.messages):
            chosen = min(visible, key=lambda message: served.get((queue_name, message.group_id), -1))
            queue._messages.remove(chosen)
            queue._messages.insert(0, chosen)
        messages = receive(backend, queue_name, *args, **options)
        for message in messages:
            served.pop((queue_name, message.group_id), None)
            served[queue_name, message.group_id] = next(turns)
            if len(served) > _REMEMBERED:
                del served[next(iter(served))]
        return messages

    with patch.object(SQSBackend, "receive_message", receive_fairly):
        yield
