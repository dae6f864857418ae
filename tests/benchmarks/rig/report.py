"""Taking medians, and printing figures beside their targets."""

import statistics
import sys
import time
from dataclasses import dataclass, field


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def percentile(values, share):
    ordered = sorted(values)
    return ordered[min(int(len(ordered) * share), len(ordered) - 1)]


def medians(results):
    """Of dicts with the same keys, each key's median."""
    return {key: statistics.median(result[key] for result in results) for key in results[0]}


def _shown(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass
class Report:
    repeats: int
    # Divides every size, for a quick check that the benchmark itself works.
    shrink: int = 1
    summary: dict = field(default_factory=dict)
    missed: list = field(default_factory=list)

    def size(self, full):
        return max(full // self.shrink, 2)

    def figure(self, label, value, unit="", *, least=None, most=None, key=None):
        """With `key`, it is also in the closing JSON line."""
        verdict = ""
        if least is not None or most is not None:
            met = (least is None or value >= least) and (most is None or value <= most)
            target = f"at least {_shown(least)}" if most is None else f"at most {_shown(most)}"
            verdict = f"{'met' if met else 'MISSED'}: {target}"
            self.missed += [] if met else [key or label]
        if key:
            self.summary[key] = round(value, 2)
        print(f"  {label:66} {_shown(value):>9} {unit:9} {verdict}".rstrip(), file=sys.__stdout__, flush=True)

    def milliseconds(self, action):
        return 1000 * statistics.median(seconds(action) for _ in range(self.repeats))

    def time(self, label, action):
        self.figure(label, self.milliseconds(action), "ms")

    def table(self, columns, unit):
        """`columns` has, under each heading, a figure for each label."""
        print(f"  {'':54}", *(f"{heading:>16}" for heading in columns), file=sys.__stdout__)
        for label in next(iter(columns.values())):
            print(
                f"  {label:54}",
                *(f"{_shown(column[label]):>16}" for column in columns.values()),
                unit,
                file=sys.__stdout__,
                flush=True,
            )

    def note(self, text):
        print(f"  ({text})", file=sys.__stdout__, flush=True)
