"""The task that every contender runs: one line in a file that all processes append to."""

import os
import time

VARIABLE = "BENCH_LEDGER"


def mark(name):
    now = time.time()
    with open(os.environ[VARIABLE], "a") as ledger:
        ledger.write(f"{name} {now}\n")


def marks():
    """Each run's name and time."""
    with open(os.environ[VARIABLE]) as ledger:
        return [(name, float(at)) for name, at in map(str.split, ledger.read().split("\n")[:-1])]


def count():
    with open(os.environ[VARIABLE], "rb") as ledger:
        return ledger.read().count(b"\n")


def clear():
    if is_let_go():
        os.remove(os.environ[VARIABLE] + ".go")
    with open(os.environ[VARIABLE], "w"):
        pass


def processor_time(pid):
    """Of any live process, on Linux. The number is the clock that `clock_getcpuclockid` would give."""
    return time.clock_gettime(~pid << 3 | 2)


def is_held(name):
    """Whether it is among the first runs of a backlog, which keep their workers until `let_go`."""
    return name.startswith("hold-")


def is_let_go():
    return os.path.exists(os.environ[VARIABLE] + ".go")


def let_go():
    with open(os.environ[VARIABLE] + ".go", "w"):
        pass


def mark_in_backlog(name):
    mark(name)
    while is_held(name) and not is_let_go():
        time.sleep(0.02)
