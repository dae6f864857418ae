"""The jobs of the project that the stand-in runs. It has unruly.py beside it, and that module's tasks too."""

import ctypes
import errno
import importlib.util
import os
import resource
import subprocess
import sys
import threading
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from chalicelib.unruly import scheduler, spawn_family
from tickwork import current_run

IMPORTED_BY = os.getpid()
KEPT, BEATS = [], []
if os.environ.get("WANDER"):
    Path("app.py").read_text()
    os.chdir("/tmp")
if os.environ.get("THREAD"):
    threading.Thread(target=threading.Event().wait, name="reporter", daemon=True).start()


@scheduler.job("*/10 * * * * *", timezone="Europe/Berlin", catch_up="none")
@scheduler.task
def report():
    began = time.time()
    print("the report is ready")
    return {"began": began, "pid": os.getpid(), "imported_again": os.getpid() == IMPORTED_BY}


@scheduler.task(lock="nap-{number}")
def nap(number, seconds):
    began = time.time()
    time.sleep(seconds)
    return began


@scheduler.task
def hold():
    spawn_family("/tmp")
    current_run().meta["holding"] = True
    current_run().save_meta()
    time.sleep(600)


@scheduler.task
def signal_the_group():
    subprocess.run(["sh", "-c", "kill 0"])
    time.sleep(600)


@scheduler.task
def square(number: int) -> int:
    return number * number


@scheduler.task(retry=2)
def bill():
    run = current_run()
    run.step("charge", lambda: print("charged"))
    if run.attempt == 1:
        os._exit(1)
    run.sleep("settle", "1s")
    return run.map("squares", square, [2, 3])


@scheduler.task
def fill_tmp():
    with suppress(OSError), open("/tmp/download", "wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))
    current_run().progress(1, message="x" * 900)
    return "y" * 50_000


@scheduler.task
def leak(what):
    for _ in range(300):
        if what == "files":
            KEPT.append(os.open(os.devnull, os.O_RDONLY))
        else:
            threading.Thread(target=threading.Event().wait, daemon=True).start()
    return os.getpid()


@scheduler.task(timeout=60)
def use_up_processes():
    with suppress(BlockingIOError):
        while True:
            KEPT.append(subprocess.Popen(["sleep", "600"]))
    return len(KEPT)


@scheduler.task
def longest_silence():
    """Between two beats of a thread that the first call starts."""

    def beat():
        while True:
            BEATS.append(time.time())
            time.sleep(0.05)

    if not BEATS:
        threading.Thread(target=beat, daemon=True).start()
    time.sleep(0.3)
    return max((later - earlier for earlier, later in pairwise(BEATS)), default=0)


def _refusal(action):
    try:
        action()
    except OSError as error:
        return errno.errorcode[error.errno]
    except ValueError:  # How `resource` says it.
        return "EPERM"
    return None


def _prctl():
    if ctypes.CDLL(None, use_errno=True).prctl(36, 0, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl")


@scheduler.task
def surroundings():
    calls = {
        "prctl": _prctl,
        "setsid": lambda: subprocess.run(["true"], start_new_session=True),
        "setpgid": lambda: subprocess.run(["true"], process_group=0),
        "setrlimit": lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)),
    }
    folders = ("/", "/dev", "/opt", "/tmp", "/var/lang", "/var/task")
    return {
        "is_root": os.geteuid() == 0,
        "writable": [folder for folder in folders if not _refusal(Path(folder, "file").touch)],
        "devices": sorted(os.listdir("/dev")),
        "refused": [name for name, call in calls.items() if _refusal(call) == "EPERM"],
        "limits": [resource.getrlimit(limit)[1] for limit in (resource.RLIMIT_NOFILE, resource.RLIMIT_NPROC)],
        "newer_functions": [name for name in ("memfd_create", "pidfd_open") if hasattr(os, name)],
        "importable": [name for name in ("boto3", "moto", "pip", "pytest") if importlib.util.find_spec(name)],
        "tickwork": sys.modules["tickwork"].__file__,
        "runtime": sys.modules["__main__"].__package__,
    }
