"""Celery with RedBeat: one tick of beat over a herd. Also the app for `celery worker`.

RedBeat stores no zone for an entry, so its schedules are all read in UTC.
"""

import base64
import json
import os
import time
from datetime import UTC, datetime

from celery import Celery
from celery.schedules import crontab, schedule
from redbeat import RedBeatScheduler, RedBeatSchedulerEntry
from redbeat.schedulers import get_redis

from tests.benchmarks.programs import herd, ledger, measuring

app = Celery(set_as_current=True)
app.task(ledger.mark, name="mark")


def configure(port):
    url = f"redis://127.0.0.1:{port}"
    app.conf.update(broker_url=url, redbeat_redis_url=url, redbeat_lock_key=None, task_ignore_result=True)


def one_pass(port, count, delay=0, mix="mixed", complete=False):
    configure(port)
    beat, instant = RedBeatScheduler(app), herd.last_minute()
    redis = get_redis(app)
    if not complete:
        redis.flushall()

    def add(job):
        timing = crontab.from_string(job.cron) if job.cron else schedule(job.every)
        long_ago = datetime.fromtimestamp(instant - (job.every or 400 * 86400), UTC)
        RedBeatSchedulerEntry(job.name, "mark", timing, [job.name], app=app, last_run_at=long_ago).save()

    add(herd.Job("warm-up", "UTC", "0 0 1 1 *"))
    beat.tick()
    while complete and not ledger.marks():
        time.sleep(0.05)
    for job in herd.jobs(count, instant, mix):
        add(job)
    began = time.time()
    figures = measuring.measured(beat.tick, delay)
    if not complete:
        bodies = (json.loads(base64.b64decode(json.loads(each)["body"])) for each in redis.lrange("celery", 0, -2))
        herd.check_once((args[0] for args, *_ in bodies), count)
    return {**figures, "began": began}


if __name__ == "__main__":
    measuring.main(one_pass)
elif port := os.environ.get("BENCH_REDIS_PORT"):
    configure(port)
