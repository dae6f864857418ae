"""What a run and an idle month cost at list price, from counted requests and measured processor time."""

import io
import json
from contextlib import redirect_stdout
from unittest.mock import patch

from tests.benchmarks.programs import herd
from tests.benchmarks.rig.meter import metered
from tests.benchmarks.rig.processes import program, result
from tests.benchmarks.rig.project import project
from tests.benchmarks.rig.report import medians
from tests.benchmarks.rig.stack import stack
from tests.benchmarks.rig.tools import ROOT
from tickwork import Scheduler
from tickwork.testing import Sandbox

# Dollars a million, in us-east-1.
WRITE_UNIT, READ_UNIT, SQS_REQUEST, INVOCATION, LOG_BYTE = 0.625, 0.125, 0.40, 0.20, 0.50e6 / 2**30
GB_SECOND = {"arm64": 13.3334, "x86_64": 16.6667}
# Lambda gives a whole core at this many MB, and a share of one below it.
WHOLE_CORE = 1769
# Assumed, since an emulator can't tell: a request's wait, and the long polls of the mapping's five pollers.
REQUEST_SECONDS, IDLE_POLLS_A_MINUTE = 0.005, 5 * 3
MINUTES_A_MONTH = 30 * 24 * 60
_PHASES = 10


def _function(name):
    """Its memory in MB, and the price of a million of its GB-seconds."""
    config = json.loads((ROOT / ".chalice/config.json").read_text())
    stage = config["stages"]["prod"]
    settings = {**config, **stage, **stage["lambda_functions"][name]}
    return settings["lambda_memory_size"], GB_SECOND[settings.get("lambda_architecture", "x86_64")]


def _lambda_price(memory, price, cpu, waiting):
    return (cpu * max(WHOLE_CORE / memory, 1) + waiting) * memory / 1024 * price


def _counted():
    """An idle tick's usage, and each run's. Ticks come at all phases of a second, which decides the worker's sleep."""
    scheduler, slept = Scheduler(), []
    scheduler.task(name="nightly_report")(lambda: None)
    with metered() as meter, Sandbox(scheduler, now="2027-03-14T00:00:30Z") as box:
        with meter.counting() as idle:
            box.tick()
        scheduler.add_job("nightly_report", "nightly_report", "* * * * *")
        box.advance("PT5M")
        work = scheduler.work

        def timed(event):
            began = box.now
            with meter.counting() as usage, redirect_stdout(log):
                work(event)
            runs.append(usage)
            slept.append((box.now - began).total_seconds())

        runs, log, sent = [], io.StringIO(), []
        box.advance(0.5 / _PHASES, ticks=False)
        with patch.object(scheduler, "work", timed):
            for _ in range(2 * _PHASES):
                box.advance(60 + 1 / _PHASES, ticks=False)
                with meter.counting() as usage:
                    box.tick()
                sent.append(usage.messages)
    count = len(runs)
    each = {
        "calls": sum(usage.dynamodb.total() for usage in runs) / count,
        "write_units": sum(usage.write_units for usage in runs) / count,
        "read_units": sum(usage.read_units for usage in runs) / count,
        "messages": (sum(sent) + sum(usage.messages for usage in runs)) / count,
        "log_lines": log.getvalue().count("\n") / count,
        "log_bytes": len(log.getvalue().encode()) / count,
        "sleep": sum(slept[-_PHASES:]) / _PHASES,
    }
    return idle, each


def _million_runs(run, cpu, memory, price):
    return {
        "DynamoDB": run["write_units"] * WRITE_UNIT + run["read_units"] * READ_UNIT,
        "SQS: a send, a receive and a delete": 3 * run["messages"] * SQS_REQUEST,
        "Lambda: invocations": run["messages"] * INVOCATION,
        "Lambda: the sleep until the instant": _lambda_price(memory, price, 0, run["sleep"]),
        "Lambda: the work": _lambda_price(memory, price, cpu, run["calls"] * REQUEST_SECONDS),
    }


def cost(report):
    """One ordinary run, and list prices"""
    with stack() as aws, project() as root:
        command = program("worker", project=str(root), count=report.size(200))
        worker = medians([result(command) for _ in range(report.repeats)])
        ticks = []
        for _ in range(report.repeats):
            aws.forget_ticks()
            ticks.append(result(program("idle_tick", at=herd.last_minute() - 3600)))
    idle, run = _counted()
    report.figure("DynamoDB calls", run["calls"], most=5)
    report.figure("Write units, indexes included", run["write_units"], most=8)
    report.figure("Read units", run["read_units"])
    report.figure("Messages", run["messages"], most=1.1)
    report.figure(f"Log lines, of {run['log_bytes']:.0f} bytes together", run["log_lines"], most=2)
    report.figure("Processor time: worker, guard and task", 1000 * worker["cpu"], "ms", most=15, key="run_cpu_ms")
    report.figure("  the worker's own", 1000 * worker["own"], "ms")
    report.figure("The worker's peak memory", worker["megabytes"], "MB")
    report.figure("The worker's sleep until the instant", run["sleep"], "s")

    memory, price = _function("worker")
    parts = _million_runs(run, worker["cpu"], memory, price)
    total = sum(parts.values())
    report.figure(f"A million runs at {memory} MB, before CloudWatch", total, "$", most=10, key="million_runs_usd")
    for label, dollars in parts.items():
        report.figure(f"  {label}", dollars, "$")
    report.figure("Their log lines in CloudWatch", run["log_bytes"] * LOG_BYTE, "$")
    sizes = {f"{size} MB": size for size in (256, 512, 1024)}
    columns = {
        heading: {name: sum(_million_runs(run, worker["cpu"], size, each).values()) for name, each in GB_SECOND.items()}
        for heading, size in sizes.items()
    }
    report.table(columns, "$")

    # A tick waits three times: for its bookmark, for all shards at once, and for its write.
    cpu = medians(ticks)["cpu"]
    minute = _lambda_price(*_function("dispatcher"), cpu, 3 * REQUEST_SECONDS) + INVOCATION
    minute += idle.write_units * WRITE_UNIT + idle.read_units * READ_UNIT + IDLE_POLLS_A_MINUTE * SQS_REQUEST
    report.figure("An idle tick's processor time", 1000 * cpu, "ms")
    report.figure("An idle month, before CloudWatch", minute * MINUTES_A_MONTH / 1e6, "$", most=1, key="idle_month_usd")
