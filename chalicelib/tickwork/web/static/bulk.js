// Retrying or cancelling all that a filter matches. Only the runs that were counted are touched.

import { send } from "./api.js";
import { action, ask } from "./asking.js";
import { h, show } from "./dom.js";
import { count, number } from "./format.js";
import { progressBar, runLink } from "./parts.js";

const BATCH = 25;
const AT_ONCE = 4;

const RETRY = {
  verb: "Retry",
  done: "Retried",
  address: "runs/retry",
  nothing: "There is nothing to retry: what matches has been retried or made good already.",
  detail: ({ states }) => [
    "Each gets a new run with the same arguments, oldest first. Those that a retry or a backfill has made good are left out.",
    states.succeeded && "These succeeded, so their work would be done a second time.",
    (states.missed || states.skipped) &&
      "A record of a whole stretch is retried for its first occurrence only. Its page can backfill the rest.",
  ],
};
const CANCEL = {
  verb: "Cancel",
  done: "Cancelled",
  address: "runs/cancel",
  nothing: "There is nothing to cancel.",
  detail: ({ states }) => [
    states.queued && "A queued run won't start.",
    states.running && "A running one is stopped where it is, and isn't tried again.",
    "Their unfinished children are cancelled too, and steps that have an undo are undone.",
    "Jobs go on with their next occurrences.",
  ],
};

export const retryAllButton = (filters, label = "Retry all", subject = null) =>
  bulkButton(RETRY, filters, label, subject);
export const cancelAllButton = (filters) => bulkButton(CANCEL, filters, "Cancel all", null);

function bulkButton(kind, filters, label, subject) {
  const given = Object.fromEntries(Object.entries(filters).filter(([, value]) => value));
  const act = async () => {
    const found = await send(kind.address, { ...given, dry_run: true });
    if (found.count) return askToAct(kind, found);
    if (!found.obstacle_count) return kind.nothing;
    return ask({ question: "Nothing can simply be retried", fields: passedOver(found) });
  };
  return action(label, subject, act, { key: kind.verb });
}

/** The runs that only a person can retry, each with its reason and a link to its page. */
function passedOver({ obstacles, obstacle_count: total }) {
  const onclick = ({ target }) => void (target.closest("a") && target.closest("dialog").close());
  return (
    total > 0 && [
      h("p", h("strong", `${count(total, "run")} passed over. `), "Open each, to decide how it should go on."),
      h(
        "ul.names",
        { onclick, "aria-label": "Passed over" },
        obstacles.map(({ run, reason }) => h("li", runLink(run), h("small", reason))),
        total > obstacles.length && h("li.quiet", `and ${number(total - obstacles.length)} more`),
      ),
    ]
  );
}

function askToAct(kind, found) {
  const total = found.ids.length;
  const progress = h("div", { role: "status" });
  const left = [...found.ids];
  let changed = 0;
  let finished = 0;

  // After a refusal the batch goes back, so that pressing the button again goes on from there.
  async function sendBatches(closed) {
    while (left.length && !closed.aborted) {
      const ids = left.splice(0, BATCH);
      try {
        const outcome = await send(kind.address, { ids });
        changed += outcome.count;
      } catch (error) {
        left.unshift(...ids);
        throw error;
      }
      finished += ids.length;
      show(progress, progressBar({ done: finished, total }, "Runs dealt with"));
    }
  }

  async function act(_, closed) {
    show(progress, progressBar({ done: finished, total }, "Runs dealt with"));
    const senders = await Promise.allSettled(Array.from({ length: AT_ONCE }, () => sendBatches(closed)));
    const refused = senders.find((each) => each.reason);
    if (refused) throw refused.reason;
    const same = finished > changed ? ` ${number(finished - changed)} needed nothing by then.` : "";
    const rest = found.count > finished ? ` ${number(found.count - finished)} are left.` : "";
    const others = found.obstacle_count ? ` Passed over ${count(found.obstacle_count, "run")}.` : "";
    return `${kind.done} ${count(changed, "run")}.${same}${rest}${others}`;
  }

  const which = Object.entries(found.states).map(([state, some]) => count(some, `${state} run`));
  return ask({
    question: `${kind.verb} ${which.join(" and ")}?`,
    detail: [
      ...kind.detail(found),
      total < found.count && `This does the first ${number(total)}. Do it again for the rest.`,
    ],
    verb: `${kind.verb} ${count(total, "run")}`,
    fields: [passedOver(found), progress],
    act,
  });
}
