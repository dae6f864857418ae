"""Enqueuing tasks and adding jobs, one at a time and in bulk."""

import itertools

from tests.benchmarks.parts.dispatch import ADDED
from tests.benchmarks.programs.measuring import round_trips
from tests.benchmarks.rig.meter import metered
from tests.benchmarks.rig.stack import stack


def writing(report):
    """enqueue and add_job, with 2 ms added to every round trip"""
    count, numbers = report.size(400), itertools.count()
    with stack() as aws:
        scheduler = aws.scheduler
        task = scheduler.task(name="mark")(lambda name: None)

        def new_jobs():
            names = (f"job-{next(numbers)}" for _ in range(count))
            return [{"name": name, "task": task, "schedule": "0 0 1 1 *", "args": [name]} for name in names]

        def rate(label, action):
            with round_trips(ADDED):
                per_second = 1000 * count / report.milliseconds(action)
            report.figure(label, per_second, "a second")
            return per_second

        task.enqueue("warm-up")
        with metered() as meter, meter.counting() as usage:
            task.enqueue("counted")
        report.figure("DynamoDB calls of one enqueue", usage.dynamodb.total(), most=1)
        report.figure("SQS calls of one enqueue", usage.sqs.total(), most=1)
        rate("A loop of enqueue", lambda: [task.enqueue("one") for _ in range(count)])
        rate("enqueue_many", lambda: task.enqueue_many([("many",)] * count))
        assert len({wakeup.name for wakeup in aws.take_wakeups()}) == 2 + 2 * report.repeats * count

        loop = rate("A loop of add_job", lambda: [scheduler.add_job(**job) for job in new_jobs()])
        bulk = rate("add_jobs", lambda: scheduler.add_jobs(new_jobs()))
        assert sum(1 for _ in scheduler.jobs()) == 2 * report.repeats * count
        report.figure("add_jobs over the loop", bulk / loop, "x", least=3, key="ratio_add_jobs")
