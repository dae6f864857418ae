"""A burst of calls that all rewrite one item, against as many plain enqueues."""

import itertools
from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks.parts.dispatch import ADDED
from tests.benchmarks.programs.measuring import round_trips
from tests.benchmarks.rig.stack import stack

THREADS = 20


def _bursts(scheduler, task):
    """For each operation, a function that prepares an item of a given name and returns the call to make on it."""

    def keyed(**options):
        return lambda name: task.options(key=name, **options).enqueue

    def job(name):
        return scheduler.add_job(name, task, "@yearly", args=[-1]).name

    def signal(name):
        run = task.options(delay="1h").enqueue(0)
        return lambda number: scheduler.signal(run.id, f"s{number}")

    def retry(name):
        run = scheduler.cancel(task.options(delay="1h").enqueue(0).id)
        return lambda _: scheduler.retry(run.id)

    def trigger(name):
        job(name)
        return lambda _: scheduler.trigger(name)

    def pause(name):
        job(name)
        return lambda number: scheduler.pause(name, str(number)) if number % 2 else scheduler.resume(name)

    def halt(name):
        return lambda number: (scheduler.halt if number // 40 % 2 else scheduler.unhalt)(f"task{number % 40}")

    return {
        "debounce": keyed(debounce="1h"),
        "replace": keyed(delay="1h", replace=True),
        "key": keyed(),
        "signal, each with another name": signal,
        "retry": retry,
        "trigger": trigger,
        "add_job, each with other arguments": lambda name: lambda n: scheduler.add_job(name, task, "@daily", args=[n]),
        "pause and resume": pause,
        "halt and unhalt, of 40 tasks": halt,
    }


def contention(report):
    """20 threads make 400 calls on one key, run or job, with 2 ms added to every round trip"""
    count, names = report.size(400), (f"item{number}" for number in itertools.count())
    with stack(transactions=True) as aws:
        task = aws.scheduler.task(name="mark")(lambda number: None)
        for number in range(40):
            aws.scheduler.task(name=f"task{number}")(lambda: None)

        def milliseconds(prepare):
            def burst():
                with ThreadPoolExecutor(THREADS) as pool:
                    list(pool.map(prepare(next(names)), range(count)))

            with round_trips(ADDED):
                return report.milliseconds(burst)

        plain = milliseconds(lambda _: task.enqueue)
        report.figure("Plain enqueues", plain, "ms")
        for label, prepare in _bursts(aws.scheduler, task).items():
            report.figure(
                f"{label}, over those", milliseconds(prepare) / plain, "x", most=None if "halt" in label else 2
            )
