"""The jobs of the project that the browser looks at. This file is copied to its chalicelib/jobs.py."""

import time
from pathlib import Path

from tickwork import Scheduler, current_run

MARKUP = "<img src=x onerror=\"document.title='pwned'\"><b>bold</b>"
YEARLY = "0 0 1 1 *"

scheduler = Scheduler()


def follow_dial(dial):
    """Reports the percentage that the test has written to a file, until that is 100."""
    while (done := int(Path(dial).read_text() or 0)) < 100:
        current_run().progress(done, total=100, message=f"row {done}")
        time.sleep(0.05)


@scheduler.task
def import_orders(dial):
    print(f"opening {MARKUP}")
    if not Path(dial).exists():
        raise RuntimeError(f"no orders in {MARKUP}")
    follow_dial(dial)
    return {"last_id": 2**64 + 1}


@scheduler.task(lock="ledger/eu <i>")
def reconcile(dial):
    follow_dial(dial)


@scheduler.job("0 9 * * *", name="herd-a")
@scheduler.job("0 9 * * *", name="herd-b")
@scheduler.job("0 9 * * *", name="herd-c")
@scheduler.job(YEARLY, name="日報")
def echo(value=None):
    return value
