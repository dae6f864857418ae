// One run: its progress, attempts, result and log.

import { cancelButton, retryButton } from "./actions.js";
import { get, path, withQuery } from "./api.js";
import { h } from "./dom.js";
import { timeWorked } from "./durations.js";
import { duration, elapsed, json, moment, until } from "./format.js";
import { between, SECOND } from "./live.js";
import { followLog } from "./log.js";
import { argumentsCard, badge, block, card, dated, facts, heading, jobLink, progressBar } from "./parts.js";

const ORIGINS = { schedule: "its schedule", enqueue: "enqueue", trigger: "a trigger or retry", backfill: "a backfill" };

export function runPage(page, id) {
  const opened = Date.now();
  let log;
  page.title(id);
  page.poll(
    () => get(path`runs/${id}`),
    (run) => {
      log ??= followLog(page, run);
      log.update(run);
      const state = run.cancelling ? "cancelling" : run.state;
      page.show(
        heading(
          run.job ?? run.task,
          badge(state),
          h("div.actions", (run.finished_at ? retryButton : cancelButton)(run)),
        ),
        verdict(run),
        run.progress && card("Progress", progressBar(run.progress, "Progress", run.state === "running")),
        card("Details", details(run)),
        run.attempts.length > 0 && card("Attempts", run.attempts.toReversed().map(attempt)),
        argumentsCard(run),
        run.result !== null && card("Result", block(json(run.result), "result")),
        Object.keys(run.meta).length > 0 && card("Meta", block(json(run.meta), "meta")),
        log.card,
      );
      if (run.finished_at) return null;
      // Each second while someone is likely to be watching, and less often once the page has been open for long.
      const least = between(SECOND, (Date.now() - opened) / 120, 5 * SECOND);
      return between(least, run.due_at ? until(run.due_at) : 0, 15 * SECOND);
    },
  );
}

function verdict(run) {
  const failed = run.state === "failed";
  const said = [failed && run.error, run.reason].filter(Boolean);
  return (
    said.length > 0 &&
    h(
      failed ? "section.note.bad" : "section.note",
      { key: "verdict" },
      said.map((text) => h("p", text)),
    )
  );
}

function details(run) {
  const late = run.origin === "schedule" && run.started_at && Date.parse(run.started_at) - Date.parse(run.scheduled_at);
  return h(
    "div.columns.even",
    facts({
      Id: h("code", run.id),
      Job: run.job && jobLink(run.job),
      Task: run.job ? run.task : h("a", { href: withQuery("#/runs", { name: run.task }) }, run.task),
      "Made by": ORIGINS[run.origin],
      Queue: run.queue,
      Lock: run.lock && h("a", { href: "#/locks" }, run.lock),
    }),
    facts({
      Scheduled: dated(run.scheduled_at),
      Through: dated(run.through),
      "May start": dated(run.due_at),
      Started: run.started_at && [moment(run.started_at), " ", late > 0 && h("span.quiet", `${duration(late)} late`)],
      Finished: dated(run.finished_at),
      Took: run.started_at && duration(timeWorked(run)),
    }),
  );
}

function attempt(each, position) {
  const said = each.traceback ?? each.error;
  const line = [
    h("strong", `Attempt ${each.number}`),
    badge(each.outcome ?? "running"),
    h("span.quiet", `${duration(elapsed(each))}, from ${moment(each.started_at)}`),
  ];
  if (!said) return h("div.attempt", { key: each.number }, h("p", line));
  return h(
    "details.attempt",
    { key: each.number, open: position === 0 },
    h("summary", line),
    block(said, `Traceback of attempt ${each.number}`),
  );
}
