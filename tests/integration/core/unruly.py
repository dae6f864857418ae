"""Tasks that misbehave. Run as a program, this is one worker, with a short lease, that works one run."""

import ctypes
import faulthandler
import logging
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

SHORT_LEASE = 9

if __name__ == "__main__":
    from tickwork.model import instants

    instants.LEASE, instants.RENEW_EVERY = SHORT_LEASE * instants.SECOND, instants.SECOND // 2

from tickwork import Scheduler, current_run  # noqa: E402
from tickwork.model.wakeups import Wakeup  # noqa: E402

scheduler = Scheduler()


def event(run):
    return {"Records": [{"body": Wakeup("run", run, 0, "default").to_json()}]}


def spawn_family(folder):
    """A child that ignores SIGTERM, and one that leaves the process group."""
    stubborn = subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 600"])
    escaped = subprocess.Popen(["sleep", "600"], start_new_session=True)
    Path(folder, "new").write_text(f"{os.getpid()} {stubborn.pid} {escaped.pid}")
    Path(folder, "new").rename(Path(folder, "pids"))


def swallow_everything():
    while True:
        try:
            time.sleep(600)
        except BaseException:
            continue


HANGS = {
    "sleeps": lambda: time.sleep(600),
    "spins in a regular expression": lambda: re.fullmatch(r"(a*)*b", "a" * 60),
    "holds the GIL in C": lambda: sum(range(10**15)),
    "swallows every exception": swallow_everything,
}
CRASHES = {
    "SIGKILL": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "SIGSEGV": lambda: ctypes.string_at(0),
    "status 3": lambda: os._exit(3),
}


@scheduler.task(timeout=1)
def hang(how, folder):
    spawn_family(folder)
    try:
        HANGS[how]()
    finally:
        Path(folder, "finally").touch()


@scheduler.task(lock="shared")
def linger(folder):
    spawn_family(folder)
    swallow_everything()


@scheduler.task
def crash(how):
    faulthandler.disable()
    CRASHES[how]()


@scheduler.task
def healthy():
    return "well"


@scheduler.task
def chatter():
    print("printed")
    logging.getLogger("shop").info("logged")
    subprocess.run(["sh", "-c", "echo from a subprocess >&2"], check=True)
    thread = threading.Thread(target=lambda: print(current_run().id))
    thread.start()
    thread.join()
    for done in range(1, 50_001):
        current_run().progress(done)
    current_run().meta["child"] = healthy.enqueue().id
    current_run().save_meta()
    print("no newline", end="")


if __name__ == "__main__":
    scheduler.work(event(sys.argv[1]))
