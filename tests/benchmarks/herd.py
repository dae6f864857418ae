"""`make bench-herd`: how late a herd starts, simulated. It is the real engine under a model of Lambda, not Lambda."""

import argparse
import json
import statistics
from dataclasses import asdict

import tests.conftest  # noqa: F401  (dummy credentials)
from tests.benchmarks.herd_model import Model, modelled_stage
from tests.benchmarks.rig.report import percentile
from tickwork import current_run

TARGET_P99 = 2
RUN_SECONDS = 60


def scheduled(stage, size):
    """The jobs are added ten minutes ahead, so only a tick sees them coming."""
    stage.add_jobs(size, "10 8 * * *", RUN_SECONDS)
    stage.run_until_started(size)


def enqueued(stage, size):
    stage.act(lambda: stage.work.enqueue_many([(RUN_SECONDS,)] * size))
    stage.run_until_started(size)


def mapped(stage, size):
    parent = stage.scheduler.task(name="parent")(lambda: current_run().map("all", stage.work, [(RUN_SECONDS,)] * size))
    stage.act(parent.enqueue)
    stage.run_until_started(size)


def measure(label, scenario, size, seeds, **settings):
    """Prints a row, and returns the highest 99th percentile that any seed gave."""
    lags, billed = [], []
    for seed in range(seeds):
        with modelled_stage(seed, **settings) as stage:
            stage.tick_every_minute()
            scenario(stage, size)
            stage.run_for(10)  # For the wake-ups that are still in the queue.
        assert len({run for run, _, _ in stage.starts}) == len(stage.starts) == size, "a run didn't happen just once"
        assert stage.lags[0] >= 0, "a run started early"
        lags.append(stage.lags)
        billed.append(stage.overhead / size)
    median, p99, most = (max(percentile(each, share) for each in lags) for share in (0.5, 0.99, 1))
    print(f"  {label:58} {median:8.2f} {p99:8.2f} {most:8.2f} {statistics.mean(billed):10.2f}", flush=True)
    return round(p99, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=500)
    parser.add_argument("--seeds", type=int, default=3, help="each moves the ticks and the cold starts")
    parser.add_argument("--cold-start", type=float, default=Model.cold_start, help="the median, in seconds")
    options = parser.parse_args()
    size, default = options.jobs, Model(cold_start=options.cold_start)
    on = {"cold_start": options.cold_start}
    # The queue gets as many workers as both caps together, so that only its ramp is in the way.
    off = {**on, "herd_workers": "", "max_workers": default.max_workers + int(default.herd_workers)}

    print(f"Simulated: {size:,} runs of {RUN_SECONDS} s at one instant, on an idle stage with prod's settings.")
    print("Model:", ", ".join(f"{name}={value}" for name, value in asdict(default).items() if value))
    print(f"  {'Seconds late, and billed for each run beyond its own':58}   median      p99     most     billed")
    summary = {
        "p99_s": measure(f"Jobs, the worst of {options.seeds} seeds", scheduled, size, options.seeds, **on),
        "p99_s_without": measure(
            f"Jobs, by the queue alone with {off['max_workers']} workers", scheduled, size, 1, **off
        ),
        "enqueue_many_p99_s": measure("enqueue_many", enqueued, size, 1, **on),
        "enqueue_many_p99_s_without": measure("enqueue_many, by the queue alone", enqueued, size, 1, **off),
        "map_p99_s": measure("map", mapped, size, 1, **on),
        "map_p99_s_without": measure("map, by the queue alone", mapped, size, 1, **off),
    }
    print(f"The target for jobs, a p99 of {TARGET_P99} s, is {'met' if summary['p99_s'] <= TARGET_P99 else 'MISSED'}.")
    print(json.dumps({**summary, "jobs": size, "simulated": True}))


if __name__ == "__main__":
    main()
