// The run list.

import { get, withQuery } from "./api.js";
import { h } from "./dom.js";
import { timeWorked } from "./durations.js";
import { count, duration, moment } from "./format.js";
import { SECOND } from "./live.js";
import { badge, empty, heading, pager, progressBar, runLink, table, when } from "./parts.js";

const PAGE = 25;
const STATES = ["queued", "running", "succeeded", "failed", "cancelled", "skipped", "missed"];

export function runsPage(page) {
  const { name, state, after } = page.query;
  const title = name ? `Runs of ${name}` : "Runs";
  const top = () => [heading(title), filters(name, state)];
  page.title(title);
  page.show(top());
  page.poll(
    () => get("runs", { name, state, after, limit: PAGE }),
    ({ runs, next }) => {
      const nothing = empty(state ? `There are no ${state} runs.` : "There are no runs yet.");
      page.show(
        top(),
        h("section.card.flush", runs.length ? runTable(runs) : nothing),
        pager("#/runs", page.query, next),
      );
      // Finding the queued runs means reading the index entry of every one of them.
      if (after || state === "queued") return 60 * SECOND;
      return (runs.some((run) => run.state === "running") ? 5 : 15) * SECOND;
    },
  );
}

function filters(name, chosen) {
  const link = (state) =>
    h(
      "a",
      { key: state, href: withQuery("#/runs", { name, state }), "aria-current": state === chosen && "true" },
      state ?? "all",
    );
  return h("nav.filters", { key: "filters", "aria-label": "State" }, [undefined, ...STATES].map(link));
}

export function runTable(runs, { named = true } = {}) {
  const due = (run) => moment(run.scheduled_at);
  return table("runs", runs, "id", {
    Run: (run) =>
      named
        ? [h("strong", runLink(run.id, run.job ?? run.task)), h("small", due(run))]
        : [runLink(run.id, due(run)), run.origin !== "schedule" && h("small", run.origin)],
    State: (run) => badge(run.state),
    Started: (run) => run.started_at && when(run.started_at),
    Took: (run) => run.started_at && duration(timeWorked(run)),
    Details: details,
  });
}

function details(run) {
  if (run.state === "running" && run.progress) return progressBar(run.progress, `Progress of ${run.id}`);
  const said = run.state === "succeeded" ? run.reason : (run.error ?? run.reason);
  return [
    said && h("span.clipped", said),
    run.attempts.length > 1 && h("small", count(run.attempts.length, "attempt")),
  ];
}
