// What is wrong now, which the first page leads with.

import { retryAllButton } from "./bulk.js";
import { h } from "./dom.js";
import { number, span } from "./format.js";
import { badge, jobLink, runLink, runsAddress, when } from "./parts.js";

const SHOWN = 12;
const MOST_IN_STATUS = 500;

export function attention({ troubled_jobs: jobs, failed_tasks: tasks }) {
  if (!jobs.length && !tasks.length) return null;
  const link = (label, href) => h("a", { href }, label);
  return h(
    "section.card.flush.attention",
    { key: "attention", "aria-label": "Needs attention" },
    h(
      "div.caption",
      h("h2", "Needs attention"),
      jobs.length >= MOST_IN_STATUS && link("List every failing job", "#/?failing=true"),
      link("All failed runs", runsAddress({ state: "failed" })),
    ),
    folded(jobs.map(troubledJob), "jobs"),
    folded(tasks.map(failedTask), "tasks"),
  );
}

function folded(items, key) {
  const rest = items.slice(SHOWN);
  return [
    items.length > 0 && h("ul", { key }, items.slice(0, SHOWN)),
    rest.length > 0 && h("details", { key }, h("summary", `${number(rest.length)} more ${key}`), h("ul", rest)),
  ];
}

function troubledJob({ name, task, paused, since, failure, stale_after, stale_since }) {
  const unsuccessful = stale_since && `No success for over ${span(stale_after)}.`;
  return h(
    "li",
    { key: name },
    h("div", h("strong", jobLink(name)), task !== name && h("small", task)),
    h("div.badges", failure && badge("failing"), stale_since && badge("stale"), paused && badge("paused")),
    h("div", failure ? [h("span.clipped", runLink(failure.run, failure.error)), h("small", unsuccessful)] : unsuccessful),
    h("div.since", "since ", when(since), failure && failure.at !== since && h("small", "last ", when(failure.at))),
    h("div.actions", failure && retryAllButton({ name }, "Retry", name)),
  );
}

function failedTask({ task, run, error, at, runs, more }) {
  const failed = runsAddress({ task, state: "failed" });
  return h(
    "li",
    { key: task },
    h("div", h("strong", h("a", { href: failed }, task)), h("small", "enqueued runs")),
    h("div.badges", h("span.badge", { "data-state": "failed" }, `${runs}${more ? "+" : ""} failed`)),
    h("div", h("span.clipped", runLink(run, error))),
    h("div.since", "last ", when(at)),
    h("div.actions", retryAllButton({ name: task }, "Retry", task)),
  );
}
