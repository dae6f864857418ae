"""`make bench-scale`: the load on the hottest partition of the table and of each index, at the target rates.

The real dispatcher and worker run on virtual time, and each request's units are counted for its partition key. A
sample of runs stands for the whole, so chance makes the hottest partition look hotter than it would be.
"""

import argparse
import json
import os
from collections import Counter
from contextlib import contextmanager, redirect_stdout
from math import ceil
from unittest.mock import patch

from botocore.client import BaseClient

import tests.conftest  # noqa: F401  (dummy credentials)
from tickwork import Scheduler
from tickwork.testing import Sandbox

LIMITS = {"write": 1000, "read": 3000}
INDEXES = {"due": ("shard", "due", "wake"), "listing": ("shelf", "place")}


def size(item):
    return sum(len(name) + len(next(iter(value.values())).encode()) for name, value in item.items())


def text(value):
    return next(iter(value.values()))


def grows_with_the_load(kind, where, key):
    """More jobs add nothing to one job's partitions, or to the bookmarks, which each lane writes once a minute."""
    return where != "table" or not (key.startswith(("job#", "runs#job-")) or (kind, key) == ("write", "control"))


class Partitions:
    """Units by (write or read, the table or an index, partition key)."""

    def __init__(self):
        self.units, self._items = Counter(), {}

    def wrote(self, item, weight=1):
        key = item["pk"]["S"], item["sk"]["S"]
        old, self._items[key] = self._items.get(key, {}), item
        self.units["write", "table", key[0]] += weight * ceil(max(size(old), size(item)) / 1024)
        for index, names in INDEXES.items():
            before, after = ([text(each[name]) for name in names] if names[0] in each else None for each in (old, item))
            moved = not (before and after and before[:2] == after[:2])
            for entry in filter(None, (before, after) if moved else (after,) if before != after else ()):
                self.units["write", index, entry[0]] += 1

    def note(self, operation, request, answer):
        if operation == "PutItem":
            self.wrote(request["Item"])
        for write in request.get("TransactItems", ()):
            if "Put" in write:
                self.wrote(write["Put"]["Item"], weight=2)
        keys = [request["Key"]] if operation == "GetItem" else []
        for wanted in request.get("RequestItems", {}).values():
            keys += wanted["Keys"]
        for key in keys:
            self.units["read", "table", key["pk"]["S"]] += 1
        if operation == "Query":
            partition = text(next(iter(request["ExpressionAttributeValues"].values())))
            units = max(ceil(sum(map(size, answer["Items"])) / 4096), 1) * (1 if request.get("ConsistentRead") else 0.5)
            self.units["read", request.get("IndexName", "table"), partition] += units

    @contextmanager
    def counting(self):
        call = BaseClient._make_api_call

        def counted(client, operation, request):
            answer = call(client, operation, request)
            self.note(operation, request, answer)
            return answer

        with patch.object(BaseClient, "_make_api_call", counted):
            yield self

    def hottest(self, runs, rate):
        """For each kind of unit and index: its hottest key, and the share of the limit that it takes at `rate`."""
        found = {}
        for (kind, where, key), units in self.units.items():
            share = units / runs * rate / LIMITS[kind]
            if grows_with_the_load(kind, where, key) and share > found.get(f"{where} {kind}s", ("", 0))[1]:
                found[f"{where} {kind}s"] = key, round(share, 3)
        return found


@contextmanager
def grown_stage(scale):
    scheduler = Scheduler()
    scheduler.task(name="nothing")(lambda: None)
    with (
        patch.dict(os.environ, TICKWORK_SCALE=str(scale)),
        Partitions().counting() as partitions,
        Sandbox(scheduler, now="2027-03-01T00:00:30Z") as box,
    ):
        box.advance("3m")
        partitions.units.clear()
        yield scheduler, box, partitions


def one_task(scale, runs, rate=10_000):
    with grown_stage(scale) as (scheduler, box, partitions):
        for _ in range(0, runs, 100):
            for _ in range(100):
                scheduler.enqueue("nothing")
            box.advance(0)
        return partitions.hottest(runs, rate)


def jobs_due(scale, jobs, rate=1_000_000 / 60):
    """The adding of the jobs isn't counted. The tick's reads are, as if they were spread over the minute."""
    with grown_stage(scale) as (scheduler, box, partitions):
        scheduler.add_jobs(
            {"name": f"job-{n}", "task": "nothing", "schedule": f"{n % 60} 9 0 * * *"} for n in range(jobs)
        )
        box.advance("4m")
        partitions.units.clear()
        box.advance("3m")
        return partitions.hottest(jobs, rate) | {"bookmarks": ("control", control_share(partitions))}


def control_share(partitions):
    return round(partitions.units["write", "table", "control"] / 3 / 60 / LIMITS["write"], 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=32)
    parser.add_argument("--sample", type=int, default=4000)
    options = parser.parse_args()
    worst = {}
    for name, load in (("one_task_10000_a_second", one_task), ("million_jobs_a_minute", jobs_due)):
        with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
            hottest = load(options.scale, options.sample)
        for what, (key, share) in sorted(hottest.items()):
            print(f"{name}: {what}: {share:.0%} of the limit, at {key}")
        worst[name] = max(share for _, share in hottest.values())
    print(json.dumps({"scale": options.scale, **worst}))


if __name__ == "__main__":
    main()
