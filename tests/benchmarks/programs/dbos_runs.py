"""DBOS: filling a backlog, a worker for it, and one workflow of many steps.

A run is a workflow with no step, which is the least that it records. Each poll dequeues a batch, as large as the room
that the worker has. Polls are as frequent as pays, and the pool doesn't ping a connection before each use.
"""

import os
import threading
import time

from dbos import DBOS

from tests.benchmarks.programs import ledger, measuring

# Both 1 ms and 20 ms are slower.
POLL_SECONDS = 0.005


@DBOS.workflow(name="mark")
def mark(name):
    ledger.mark_in_backlog(name)


@DBOS.step()
def double(number):
    return 2 * number


@DBOS.workflow()
def many_steps(count):
    began = time.perf_counter()
    assert [double(number) for number in range(count)] == list(range(0, 2 * count, 2))
    return count / (time.perf_counter() - began)


def act(url, names=(), concurrency=0, steps=0):
    """Enqueues `names`, or returns the rate of `steps`, or else works."""
    DBOS(
        config={
            "name": "bench",
            "system_database_url": url,
            "application_version": "1",
            "executor_id": str(os.getpid()),
            "log_level": "ERROR",
            "sys_db_pool_size": min(concurrency + 5, 40),
            "db_engine_kwargs": {"pool_pre_ping": False},
        }
    )
    DBOS.listen_queues(["runs"] if concurrency and not names else [])
    DBOS.launch()
    try:
        if steps:
            many_steps(20)
            return many_steps(steps)
        if names:
            queue = DBOS.register_queue("runs", worker_concurrency=concurrency, polling_interval_sec=POLL_SECONDS)
            return len([queue.enqueue(mark, name) for name in names])
        return threading.Event().wait()
    finally:
        DBOS.destroy()


if __name__ == "__main__":
    measuring.main(act)
