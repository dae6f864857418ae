"""Many jobs declared in code or in a crontab: reading them, and reconciling the table with them."""

import subprocess
import sys

from tests.benchmarks.programs import herd
from tests.benchmarks.rig.processes import program, result
from tests.benchmarks.rig.project import project, tickwork
from tests.benchmarks.rig.report import medians
from tests.benchmarks.rig.stack import stack
from tests.benchmarks.rig.tools import ROOT


def _measure(report, count, crontab):
    # Half an hour ago, so that none of them comes due meanwhile.
    jobs = list(herd.jobs(count, herd.last_minute() - 1800, "distinct"))
    lines = (
        f"scheduler.job({job.cron!r}, name={job.name!r}, timezone={job.zone!r}, args=[''])(mark)\n" for job in jobs
    )
    with project('scheduler.crontab("chalicelib/crontab")\n' if crontab else "".join(lines)) as root:
        (root / "chalicelib/crontab").write_text("".join(f"{job.cron} echo {job.name}\n" for job in jobs))
        rounds = []
        for number in range(report.repeats):
            with stack(transactions=True):
                rounds.append(result(program("reconcile", project=str(root), count=count)))
                if number == 0:
                    commands = {
                        f"tickwork {verb}": report.milliseconds(lambda verb=verb: tickwork(root, *verb.split()))
                        for verb in ("check", "jobs --all", "status")
                    }
    return medians(rounds) | commands


def declaring(report):
    """1,000 declared jobs and a 1,000-line crontab, each with its own schedule"""
    many = report.size(1000)
    cases = {"10 in code": (10, False), f"{many:,} in code": (many, False), f"{many:,} lines": (many, True)}
    report.table({heading: _measure(report, *case) for heading, case in cases.items()}, "ms")


def schedules(report):
    """Reading and stepping schedules"""
    # It prints its own figures and limits.
    if subprocess.run([sys.executable, ROOT / "tests/benchmarks/next_after.py"]).returncode:
        report.missed.append("schedules")
