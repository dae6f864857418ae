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


def clear():
    with open(os.environ[VARIABLE], "w"):
        pass


def processor_time(pid):
    """Of any live process, on Linux. The number is the clock that `clock_getcpuclockid` would give."""
    return time.clock_gettime(~pid << 3 | 2)
