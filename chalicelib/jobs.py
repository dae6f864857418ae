"""Example jobs. Replace them with your own."""

import math
import shutil
import tempfile

from tickwork import Retry, Scheduler, current_run

scheduler = Scheduler()


@scheduler.job("*/5 * * * * *", stages=["local"])
def heartbeat() -> str:
    """Every five seconds, and only under `tickwork local`."""
    return f"alive at {current_run().scheduled_at:%H:%M:%S}"


@scheduler.job("0 9 * * MON-FRI", timezone="Europe/Berlin", retry=Retry(attempts=3))
def disk_report() -> dict[str, int]:
    """What a job prints goes to the log, and what it returns is kept on its run."""
    free_mb = shutil.disk_usage(tempfile.gettempdir()).free // 2**20
    print(f"{free_mb} MB of scratch space is free")
    return {"free_mb": free_mb}


@scheduler.task(timeout="5m")
def count_primes(below: int = 2_000_000) -> int:
    """A background task. Watch its progress with `tickwork enqueue count_primes --wait`."""
    found = 0
    for number in range(2, below):
        found += all(number % divisor for divisor in range(2, math.isqrt(number) + 1))
        if number % 10_000 == 0:
            current_run().progress(number, total=below, message=f"{found} primes so far")
    current_run().progress(below, total=below, message=f"{found} primes")
    return found


@scheduler.job("@hourly", stages=["local"], retry=3)
def prime_survey() -> dict[str, int]:
    """A job with steps, which goes on from the last one after a crash. Try `tickwork trigger prime_survey --wait`."""
    run = current_run()
    limits = run.step("plan", lambda: [10**power for power in range(2, 6)])
    counts = run.map("count", count_primes, limits)
    run.sleep("let it sink in", "2s")
    return {f"below {limit:,}": count for limit, count in zip(limits, counts, strict=True)}
