// How long a job's recent runs took.

import { bar, ceiling, chart } from "./chart.js";
import { h } from "./dom.js";
import { count, duration, elapsed, moment } from "./format.js";
import { runAddress, when } from "./parts.js";

/** Time spent in attempts, without the waits between them. */
export function timeWorked(run) {
  return run.attempts.length ? run.attempts.reduce((sum, attempt) => sum + elapsed(attempt), 0) : null;
}

export function durationChart(newestFirst) {
  const runs = newestFirst.filter((run) => run.started_at).reverse();
  const spans = runs.map(timeWorked);
  const sorted = spans.toSorted((a, b) => a - b);
  const longest = sorted.at(-1);
  const unit = [3600_000, 60_000].find((size) => longest > size) ?? 1;
  const top = ceiling(longest / unit) * unit;
  const median = (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
  const summary = `Last ${count(runs.length, "run")}: median ${duration(median)}, longest ${duration(longest)}`;
  const bars = runs.map((run, at) =>
    bar("a", Math.max(spans[at], 1) / top, {
      key: run.id,
      href: runAddress(run.id),
      tabindex: -1,
      "data-state": run.state,
      title: `${run.state} in ${duration(spans[at])}, ${moment(run.scheduled_at)}`,
    }),
  );
  const axis = [...new Set([runs[0], runs.at(-1)])].map((run) => h("span", when(run.started_at)));
  return [h("p.quiet", summary), chart(summary, bars, [duration(top), duration(top / 2)], axis)];
}
