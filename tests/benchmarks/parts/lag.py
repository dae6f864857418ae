"""From an occurrence's instant to its task's first line, at five runs a second."""

import time
from collections import Counter

from tests.benchmarks.programs import ledger
from tests.benchmarks.rig.processes import wait_for
from tests.benchmarks.rig.project import project, tickwork
from tests.benchmarks.rig.report import percentile
from tests.benchmarks.rig.stack import pointed_at
from tests.deployed.ministack import ministack
from tests.integration.running_local import RunningLocal

JOBS = 5
# Workers start cold, and the first occurrences wait for them.
WARM_UP = 15

_DECLARATIONS = f"""
def on_the_second():
    ledger.mark(f"{{current_run().job}}@{{current_run().scheduled_at.timestamp():.0f}}")


for number in range({JOBS}):
    scheduler.job("* * * * * *", name=f"job-{{number}}", overlap="allow", catch_up="all")(on_the_second)
"""


def _watch(report, target, key):
    wait_for(ledger.marks, 120)
    first = int(time.time()) + WARM_UP
    instants = range(first, first + max(report.size(100), 5))
    time.sleep(instants.stop + 3 - time.time())
    wanted = {f"job-{number}@{instant}": instant for number in range(JOBS) for instant in instants}
    runs = [(name, at) for name, at in ledger.marks() if name in wanted]
    if Counter(name for name, _ in runs) != Counter(wanted.keys()):
        raise RuntimeError(f"{len(wanted)} occurrences had {len(runs)} runs, {len(dict(runs))} of them different.")
    lags = [1000 * (at - wanted[name]) for name, at in runs]
    report.figure(f"Least of {len(lags)} runs, {JOBS} at each whole second", min(lags), "ms", least=0)
    report.figure("Median", percentile(lags, 0.5), "ms")
    report.figure("99th percentile", percentile(lags, 0.99), "ms", most=target, key=key)
    report.figure("Most", max(lags), "ms")


def deployed(report):
    """Start lag of the real zip, deployed on MiniStack"""
    with ministack() as aws, pointed_at(aws), project(_DECLARATIONS) as root:
        tickwork(root, "deploy", "--yes")
        _watch(report, 100, "lag_deployed_p99_ms")


def local(report):
    """Start lag in `tickwork local`"""
    with project(_DECLARATIONS) as root, RunningLocal(root):
        _watch(report, 250, "lag_local_p99_ms")
