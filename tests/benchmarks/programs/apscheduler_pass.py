"""APScheduler with its Redis job store and its default thread pool: one pass over a herd."""

import threading
import time
from datetime import UTC, datetime

from apscheduler.events import EVENT_JOB_SUBMITTED
from apscheduler.jobstores.redis import RedisJobStore
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.interval import IntervalTrigger

from tests.benchmarks.programs import herd, ledger, measuring

ran = []


def note(name):
    ran.append(name)


def one_pass(port, count, delay=0, mix="mixed", complete=False):
    store = RedisJobStore(host="127.0.0.1", port=port)
    store.redis.flushall()
    scheduler = BackgroundScheduler(jobstores={"default": store}, job_defaults={"misfire_grace_time": None})
    # These events are held back until the whole pass is over.
    passed = threading.Event()
    scheduler.add_listener(lambda _: passed.set(), EVENT_JOB_SUBMITTED)
    scheduler.start(paused=True)
    instant = herd.last_minute()
    due = datetime.fromtimestamp(instant, UTC)

    def add(job, task):
        if job.cron:
            trigger = CronTrigger.from_crontab(job.cron, job.zone)
        else:
            trigger = IntervalTrigger(seconds=job.every, start_date=due, timezone=job.zone)
        scheduler.add_job(task, trigger, [job.name], id=job.name, next_run_time=due)

    def run():
        passed.clear()
        scheduler.resume()
        assert passed.wait(300)
        scheduler.pause()

    add(herd.Job("warm-up", "UTC", "0 0 1 1 *"), note)
    run()
    for job in herd.jobs(count, instant, mix):
        add(job, ledger.mark if complete else note)
    began = time.time()
    figures = measuring.measured(run, delay)
    scheduler.shutdown()
    if not complete:
        herd.check_once(ran[1:], count)
    return {**figures, "began": began}


if __name__ == "__main__":
    measuring.main(one_pass)
