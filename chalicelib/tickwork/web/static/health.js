// The health bar at the top of every page.

import { haltButton } from "./actions.js";
import { get } from "./api.js";
import { h, show } from "./dom.js";
import { number, setClock } from "./format.js";
import { poll, SECOND } from "./live.js";
import { advice, jobLink, runLink, when } from "./parts.js";

const MOST_LISTED = 8;

export function watchHealth(root, stage) {
  poll(
    null,
    () => get("status"),
    (status) => {
      setClock(status.now);
      root.dataset.state = status.halted_at ? "paused" : status.healthy ? "succeeded" : "failed";
      show(stage, h("strong", status.stage), " ", h("span.quiet", status.stack));
      show(root, summary(status), problems(status));
      return 20 * SECOND;
    },
  );
}

function summary(status) {
  const messages = (kind) => number(status.queues.reduce((sum, queue) => sum + queue[kind], 0));
  const figure = (label, value) => h("span.figure", h("span.quiet", label), " ", value);
  return h(
    "div.summary",
    h("strong.verdict", { role: "status" }, status.halted_at ? "Halted" : status.healthy ? "Healthy" : "Unhealthy"),
    h(
      "span.figures",
      figure("Last tick", status.last_tick ? when(status.last_tick) : "never"),
      figure("Waiting", messages("waiting")),
      figure("In flight", messages("in_flight")),
      figure("Dead letters", number(status.dead_letters)),
      status.last_tick && !status.up_to_date && h("span.quiet", "The jobs in this code differ from those deployed"),
    ),
    haltButton(status),
  );
}

function problems(status) {
  if (status.healthy) return null;
  const overdue = status.overdue.filter((item) => !item.waiting_for);
  const links = [
    ...status.set_aside.map(jobLink),
    ...overdue.map((item) => (item.kind === "job" ? jobLink : runLink)(item.name)),
  ];
  return h(
    "ul",
    status.problems.map((problem) => h("li", advice(problem))),
    links.length > 0 && h("li.links", { key: "links" }, "Look at: ", links.slice(0, MOST_LISTED)),
  );
}
