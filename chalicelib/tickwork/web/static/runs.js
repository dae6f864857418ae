// The run list, whose filters are in the address.

import { get, Refusal } from "./api.js";
import { cancelAllButton, retryAllButton } from "./bulk.js";
import { h } from "./dom.js";
import { timeWorked } from "./durations.js";
import { count, duration, moment, until } from "./format.js";
import { SECOND } from "./live.js";
import {
  badge,
  empty,
  heading,
  isClosing,
  obstacleOf,
  pager,
  progressBar,
  runLink,
  runsAddress,
  table,
  when,
} from "./parts.js";

const PAGE = 25;
const STATES = ["queued", "running", "succeeded", "failed", "cancelled", "skipped", "missed"];
const FILTERS = ["name", "task", "state", "since", "until", "key", "parent"];

export function runsPage(page) {
  const filters = Object.fromEntries(FILTERS.map((name) => [name, page.query[name]]));
  const { name, task, state, parent } = filters;
  const title = parent ? "Children of a run" : name || task ? `Runs of ${name || task}` : "Runs";
  let tasks = [];
  let listed = null;

  function render() {
    page.show(
      heading(title, h("div.actions", listed?.runs?.length > 0 && bulkButtons(filters, listed.runs))),
      parent && h("p", { key: "parent" }, "Made by ", runLink(parent)),
      form(filters, tasks),
      stateLinks(filters),
      listed?.refusal && h("p.note", { key: "refusal" }, listed.refusal),
      listed?.runs && h("section.card.flush", listed.runs.length ? runTable(listed.runs) : nothing(filters)),
      listed?.runs && pager("#/runs", page.query, listed.next),
    );
  }

  // A mistyped filter is shown beside the form, so that it can be put right.
  const mistaken = (error) =>
    error instanceof Refusal && error.status < 500 ? { refusal: error.message } : Promise.reject(error);

  page.title(title);
  render();
  page.poll(
    () => get("tasks"),
    (found) => {
      tasks = found.tasks;
      render();
    },
  );
  page.poll(
    () => get("runs", { ...filters, order: "activity", after: page.query.after, limit: PAGE }).catch(mistaken),
    (found) => {
      listed = found;
      render();
      if (found.refusal) return null;
      // Finding the queued runs means reading the index entry of every one of them.
      if (page.query.after || state === "queued") return 60 * SECOND;
      return (found.runs.some((run) => !run.finished_at && !isLater(run)) ? 5 : 15) * SECOND;
    },
  );
}

function nothing({ state, ...others }) {
  if (Object.values(others).some(Boolean)) return empty(`No ${state ? `${state} ` : ""}run matches.`);
  return empty(state ? `There are no ${state} runs.` : "There are no runs yet.");
}

function bulkButtons(filters, runs) {
  const { state } = filters;
  if (state) return state === "queued" || state === "running" ? cancelAllButton(filters) : retryAllButton(filters);
  return [
    runs.some((run) => !run.finished_at) && cancelAllButton(filters),
    retryAllButton({ ...filters, state: "failed" }, "Retry all failed"),
  ];
}

/** An instant as a datetime-local input takes it, which is in the browser's zone. */
function localTime(instant) {
  const time = new Date(instant);
  return Number.isNaN(+time)
    ? null
    : new Date(time - time.getTimezoneOffset() * 60 * SECOND).toISOString().slice(0, 19);
}

function form(filters, tasks) {
  function onsubmit(event) {
    event.preventDefault();
    const typed = Object.fromEntries([...new FormData(event.target)].map(([name, value]) => [name, value.trim()]));
    for (const bound of ["since", "until"]) typed[bound] &&= new Date(typed[bound]).toISOString();
    location.hash = runsAddress({ ...filters, ...typed });
  }
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const input = (label, name, attributes) =>
    h("label", label, h("input", { name, value: filters[name], autocomplete: "off", ...attributes }));
  const time = (label, name) =>
    input(`${label} (${zone})`, name, { type: "datetime-local", step: 1, value: localTime(filters[name]) });
  return h(
    "form.finder",
    { key: "finder", onsubmit, role: "search", "aria-label": "Find runs" },
    input("Job", "name"),
    input("Task", "task", { list: "tasks" }),
    input("Key", "key"),
    time("Since", "since"),
    time("Before", "until"),
    h(
      "datalist",
      { id: "tasks" },
      tasks.map(({ name }) => h("option", { value: name })),
    ),
    h(
      "div.actions",
      Object.values(filters).some(Boolean) && h("a.button", { href: "#/runs" }, "Clear"),
      h("button", "Find"),
    ),
  );
}

function stateLinks(filters) {
  const link = (state) =>
    h(
      "a",
      { key: state, href: runsAddress({ ...filters, state }), "aria-current": state === filters.state && "true" },
      state ?? "all",
    );
  return h("nav.filters", { key: "filters", "aria-label": "State" }, [undefined, ...STATES].map(link));
}

const isLater = (run) => run.state === "queued" && !run.attempts.length && until(run.scheduled_at) > 0;

export function runState(run) {
  if (run.cancelling) return "cancelling";
  return isClosing(run) ? "closing" : isLater(run) ? "scheduled" : run.state;
}

export function runTable(runs, { named = true } = {}) {
  const due = (run) => moment(run.scheduled_at);
  const origin = (run) =>
    run.retry_of ? "retry" : run.origin !== "schedule" && run.origin !== "enqueue" && run.origin;
  return table("runs", runs, "id", {
    Run: (run) =>
      named
        ? [h("strong", runLink(run.id, run.job ?? run.task)), h("small", due(run), origin(run) && `, ${origin(run)}`)]
        : [runLink(run.id, due(run)), origin(run) && h("small", origin(run))],
    State: (run) => badge(runState(run)),
    Started: (run) => run.started_at && when(run.started_at),
    Took: (run) => run.started_at && duration(timeWorked(run)),
    Details: details,
  });
}

function details(run) {
  if (run.state === "running" && run.progress) return progressBar(run.progress, `Progress of ${run.id}`);
  const [said, before] =
    run.finished_at && run.state !== "succeeded"
      ? [run.error ?? run.reason]
      : [run.reason, !run.finished_at && run.error];
  return [
    said && h("span.clipped", said),
    before && h("small.clipped", `after ${before}`),
    run.due_at && until(run.due_at) > 0 && h("small", run.attempts.length ? "goes on " : "starts ", when(run.due_at)),
    run.finished_at && run.attempts.length > 1 && h("small", count(run.attempts.length, "attempt")),
    obstacleOf(run) && h("small.clipped", `It can't simply be retried: ${run.resume_obstacle}`),
    run.retried_by && h("small", runLink(run.retried_by, "Retried")),
  ];
}
