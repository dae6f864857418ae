"""From the start of the pass that finds a herd due to the last of its tasks, for all three."""

import os
import statistics
import time
from unittest.mock import patch

from tests.benchmarks.programs import herd, ledger
from tests.benchmarks.rig import tools
from tests.benchmarks.rig.processes import background, program, redis, result, wait_for
from tests.benchmarks.rig.project import project, workers
from tests.benchmarks.rig.stack import stack

WORKERS = 2


def _rate(began, count):
    def runs():
        return [(name, at) for name, at in ledger.marks() if name != "warm-up"]

    wait_for(lambda: len(runs()) >= count, pause=0.25)
    time.sleep(0.5)  # For a repeat to show.
    herd.check_once((name for name, _ in runs()), count)
    return count / (max(at for _, at in runs()) - began)


def _peer(name, port, count):
    ledger.clear()
    return _rate(result(program(name, tools.peers_python(), port=port, count=count, complete=True))["began"], count)


def _apscheduler(_, count):
    with redis() as port:
        return _peer("apscheduler_pass", port, count)


def _celery(_, count):
    worker = [tools.peers_python(), "-m", "celery", "--app", "tests.benchmarks.programs.celery_pass", "worker"]
    worker += ["--concurrency", WORKERS, "--without-gossip", "--without-mingle", "--without-heartbeat"]
    with redis() as port, patch.dict(os.environ, BENCH_REDIS_PORT=str(port)), background(worker):
        return _peer("celery_pass", port, count)


def _tickwork(root, count):
    with stack() as aws, workers(aws, root, WORKERS):
        aws.store_herd(count, herd.last_minute())
        began = time.time()
        aws.scheduler.dispatch()
        rate = _rate(began, count)
        herd.check_once((run.job for run in aws.scheduler.runs(state="succeeded") if run.job), count)
        return rate


def end_to_end(report):
    """Completed runs per second, with every part on this machine"""
    count = report.size(600)
    contenders = {
        "APScheduler with Redis, in its own threads": _apscheduler,
        f"Celery with RedBeat, {WORKERS} worker processes": _celery,
        f"Tickwork, {WORKERS} worker processes": _tickwork,
    }
    with project() as root:
        for label, run in contenders.items():
            report.figure(label, statistics.median(run(root, count) for _ in range(report.repeats)), "runs/s")
    report.note(f"{count:,} jobs. Only Tickwork records each run, and runs it in a process that it can stop")
