"""The supervisor and the guard, with real processes."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import boto3
import pytest

from tests.integration.core import unruly
from tests.integration.core.contention import check_contention
from tests.integration.core.emulator import emulator
from tickwork import Scheduler
from tickwork.process.forked import drop_idle_connections

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")


@pytest.fixture(scope="module", autouse=True)
def stack():
    with emulator():
        yield


def worked(run):
    unruly.scheduler.work(unruly.event(run.id))
    return unruly.scheduler.get_run(run.id)


def alive(folder):
    def is_alive(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
        except OSError:
            return False

    return [pid for pid in (folder / "pids").read_text().split() if is_alive(pid)]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("how", unruly.HANGS)
def test_task_and_its_subprocesses_are_dead_within_five_seconds_of_the_timeout(tmp_path, how):
    run = worked(unruly.hang.enqueue(how, str(tmp_path)))
    assert alive(tmp_path) == []
    assert run.attempts[0].outcome == "timed_out"
    assert 1 <= (run.finished_at - run.started_at).total_seconds() < 1 + 5
    assert (tmp_path / "finally").exists() or how not in ("sleeps", "spins in a regular expression")
    assert worked(unruly.healthy.enqueue()).result == "well"


@pytest.mark.parametrize("how", unruly.CRASHES)
def test_crash_is_recorded_as_such_and_the_worker_lives_on(how):
    run = worked(unruly.crash.enqueue(how))
    assert (run.state, run.attempts[0].outcome) == ("failed", "crashed")
    assert how in run.error
    assert ("memory" in run.error) == (how == "SIGKILL")
    assert worked(unruly.healthy.enqueue()).result == "well"


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=lambda blow: blow.name)
def test_task_is_dead_before_its_lease_lapses_when_the_supervisor_fails(tmp_path, blow):
    run = unruly.linger.enqueue(str(tmp_path))
    worker = subprocess.Popen([sys.executable, unruly.__file__, run.id], start_new_session=True)
    try:
        until((tmp_path / "pids").exists)
        assert len(alive(tmp_path)) == 3
        os.killpg(worker.pid, blow)
        until(lambda: not alive(tmp_path))
        table = unruly.scheduler.engine.table
        assert time.time() * 1e6 < min(table.run(run.id).due, table.lock("shared")[0].until)
        if blow == signal.SIGSTOP:
            os.killpg(worker.pid, signal.SIGCONT)
            assert worker.wait(30) == 0
            assert "lease couldn't be renewed" in unruly.scheduler.get_run(run.id).error
    finally:
        worker.kill()
        worker.wait()
        unruly.scheduler.unlock("shared")


def test_forked_task_can_log_report_progress_and_use_the_scheduler(logged):
    run = worked(unruly.chatter.enqueue())
    assert (run.state, run.progress.done) == ("succeeded", 50_000)
    assert unruly.scheduler.get_run(run.meta["child"]).state == "queued"
    lines = logged("task.output")
    assert [line["message"] for line in lines] == ["printed", "logged", "from a subprocess", run.id, "no newline"]
    assert {(line["run_id"], line["attempt"]) for line in lines} == {(run.id, 1)}


def test_task_does_not_inherit_a_connection_that_was_opened_at_import():
    dynamodb = boto3.client("dynamodb")
    dynamodb.list_tables()
    pools = dynamodb._endpoint.http_session._manager.pools
    scheduler = Scheduler()
    count = scheduler.task(name="count")(lambda: len(pools))
    drop_idle_connections.cache_clear()  # As in a worker that has just imported its code.
    assert count() == 1
    run = count.enqueue()
    scheduler.work(unruly.event(run.id))
    assert scheduler.get_run(run.id).result == 0


def test_eight_processes_take_a_lock_in_turn(tmp_path):
    check_contention(tmp_path / "journal", grants_each=15)
