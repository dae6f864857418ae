"""What a run and an idle month cost at list price, from counted requests and measured processor time."""

import itertools
import json

from tests.benchmarks.programs import herd
from tests.benchmarks.rig.meter import metered
from tests.benchmarks.rig.processes import output, program, result
from tests.benchmarks.rig.project import project
from tests.benchmarks.rig.report import medians
from tests.benchmarks.rig.stack import stack, stored_job
from tests.benchmarks.rig.tools import ROOT
from tickwork import Scheduler
from tickwork.testing import Sandbox

# Dollars a million, in us-east-1.
WRITE_UNIT, READ_UNIT, SQS_REQUEST, INVOCATION, LOG_BYTE = 0.625, 0.125, 0.40, 0.20, 0.50e6 / 2**30
# What SQS adds to each request for a message with a group, as wake-ups have.
FAIR_QUEUE = 0.10
GB_SECOND = {"arm64": 13.3334, "x86_64": 16.6667}
# Lambda gives a whole core at this many MB, and a share of one below it.
WHOLE_CORE = 1769
# Assumed, since an emulator can't tell: a request's wait, and the long polls of the mapping's five pollers.
REQUEST_SECONDS, IDLE_POLLS_A_MINUTE = 0.005, 5 * 3
MINUTES_A_MONTH = 30 * 24 * 60
# The jobs that one tick hands off, and the seconds of the minute that their instants are spread over.
LOADS = {"a trickle": (40, 1), "a stream": (2000, 60), "a herd": (2000, 1)}


def _settings(name):
    config = json.loads((ROOT / ".chalice/config.json").read_text())
    stage = config["stages"]["prod"]
    return {**config, **stage, **stage["lambda_functions"][name]}


def _function(name):
    """Its memory in MB, and the price of a million of its GB-seconds."""
    settings = _settings(name)
    return settings["lambda_memory_size"], GB_SECOND[settings.get("lambda_architecture", "x86_64")]


def _lambda_price(memory, price, cpu, waiting):
    return (cpu * max(WHOLE_CORE / memory, 1) + waiting) * memory / 1024 * price


def table_price(write_units, read_units):
    return write_units * WRITE_UNIT + read_units * READ_UNIT


def worker_price(cpu, calls, worker=None):
    """A million times this processor time and these requests, by default in a worker with a new project's settings."""
    return _lambda_price(*(worker or _function("worker")), cpu, calls * REQUEST_SECONDS)


def _counted(minutes=20):
    """An idle tick's usage, and that of each run of a job, without the ticks' own reads and writes."""
    scheduler = Scheduler()
    scheduler.job("* * * * *", name="report")(lambda: None)
    with metered() as meter, Sandbox(scheduler, now="2027-03-14T00:00:30Z") as box:
        scheduler.pause("report")
        with meter.counting() as idle:
            box.tick()
        scheduler.resume("report")
        box.advance("PT5M")
        with meter.counting() as busy:
            box.advance(60 * minutes)
        assert len(list(scheduler.runs("report", state="succeeded"))) == 5 + minutes
    return idle, {
        "calls": busy.dynamodb.total() / minutes - idle.dynamodb.total(),
        "write_units": busy.write_units / minutes - idle.write_units,
        "read_units": busy.read_units / minutes - idle.read_units,
        "messages": busy.messages / minutes,
    }


def _handed_off(count, spread):
    instant, workers = herd.last_minute(), int(_settings("worker")["environment_variables"]["TICKWORK_MAX_WORKERS"])
    with stack() as aws:
        aws.store(
            stored_job(job._replace(cron=None, every=3600), instant - number % spread)
            for number, job in enumerate(herd.jobs(count, instant))
        )
        tick = result(program("phases", instant=instant, count=count))
    # A wake-up that finds a free worker has it sleep. The rest of an instant's wait in the queue until it has come.
    return tick | {"sleep": tick["sleep"] * min(workers * spread / count, 1)}


def _worked(root, count):
    """Each run's time and log lines, through the project's real handler."""
    *lines, figures = output(program("worker", project=str(root), count=count, declared=True)).splitlines(keepends=True)
    log = [line for line in lines if '"run_id"' in line]
    # The log has the warm-up's lines too.
    logged = {"log_lines": len(log) / (count + 1), "log_bytes": len("".join(log).encode()) / (count + 1)}
    return json.loads(figures) | logged


def _million_runs(run, cpu, tick, worker):
    waiting = max(tick["seconds"] - tick["cpu"], 0)
    parts = {
        "DynamoDB": table_price(run["write_units"], run["read_units"]),
        "SQS: sending, receiving and deleting": (tick["sends"] + 2) * run["messages"] * (SQS_REQUEST + FAIR_QUEUE),
        "Lambda: invocations": run["messages"] * INVOCATION,
        "Lambda: the worker's sleep until the instant": _lambda_price(*worker, 0, tick["sleep"]),
        "Lambda: the worker's work": worker_price(cpu, run["calls"], worker),
        "Lambda: the tick": _lambda_price(*_function("dispatcher"), tick["cpu"], waiting),
    }
    return parts | {"In all": sum(parts.values())}


def cost(report):
    """One ordinary run, and list prices"""
    with stack(transactions=True), project() as root:
        worker = medians([_worked(root, report.size(200)) for _ in range(report.repeats)])
    with stack() as aws:
        ticks = []
        for _ in range(report.repeats):
            aws.forget_ticks()
            ticks.append(result(program("idle_tick", at=herd.last_minute() - 3600)))
    idle, run = _counted()
    report.figure("DynamoDB calls", run["calls"], most=5)
    report.figure("Write units, indexes included", run["write_units"], most=8)
    report.figure("Read units", run["read_units"])
    report.figure("Messages", run["messages"], most=1.1)
    report.figure(f"Log lines, of {worker['log_bytes']:.0f} bytes together", worker["log_lines"], most=2)
    report.figure("Processor time, in all of the worker's processes", 1000 * worker["cpu"], "ms")

    memory, price = _function("worker")
    columns = {}
    for load, (count, spread) in LOADS.items():
        tick = _handed_off(count, spread)
        columns[load] = parts = _million_runs(run, worker["cpu"], tick, (memory, price))
        report.figure(f"In {load}, {count:,} runs a tick: the worker's sleep", tick["sleep"], "s")
        key = f"million_runs_{load[2:]}_usd"
        report.figure(f"  a million runs at {memory} MB, before CloudWatch", parts["In all"], "$", most=8, key=key)
        for size, architecture in itertools.product((256, 512, 1024), GB_SECOND):
            other = _million_runs(run, worker["cpu"], tick, (size, GB_SECOND[architecture]))
            parts[f"In all, with a worker of {size} MB on {architecture}"] = other["In all"]
    report.table(columns, "$")
    report.figure("A million runs' log lines in CloudWatch", worker["log_bytes"] * LOG_BYTE, "$")

    # A tick waits three times: for its bookmark, for all shards at once, and for its write.
    cpu = medians(ticks)["cpu"]
    minute = _lambda_price(*_function("dispatcher"), cpu, 3 * REQUEST_SECONDS) + INVOCATION
    minute += table_price(idle.write_units, idle.read_units) + IDLE_POLLS_A_MINUTE * SQS_REQUEST
    report.figure("An idle tick's processor time", 1000 * cpu, "ms")
    report.figure("An idle month, before CloudWatch", minute * MINUTES_A_MONTH / 1e6, "$", most=1, key="idle_month_usd")
