"""Procrastinate: filling a backlog, and a worker for it.

Its quickest way is an async task, which needs no thread, with a connection ready for each run. Jobs are deferred in
one batch. It has no setting to fetch or finish several at once.
"""

import asyncio

import procrastinate

from tests.benchmarks.programs import ledger, measuring


async def _mark(name):
    ledger.mark(name)
    while ledger.is_held(name) and not ledger.is_let_go():
        await asyncio.sleep(0.02)


async def _act(url, names, concurrency):
    connections = min(concurrency + 2, 40)
    app = procrastinate.App(
        connector=procrastinate.PsycopgConnector(conninfo=url, min_size=connections, max_size=connections)
    )
    task = app.task(name="mark")(_mark)
    async with app.open_async():
        if names:
            await app.schema_manager.apply_schema_async()
            await task.batch_defer_async(*({"name": name} for name in names))
        else:
            await app.run_worker_async(concurrency=concurrency, listen_notify=False)


def act(url, names=(), concurrency=0):
    """Enqueues `names`, or else works."""
    asyncio.run(_act(url, names, concurrency))


if __name__ == "__main__":
    measuring.main(act)
