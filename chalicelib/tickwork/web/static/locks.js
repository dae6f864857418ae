// Locks and throttles, with who holds each and who waits.

import { unlockButton } from "./actions.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { number, span } from "./format.js";
import { SECOND } from "./live.js";
import { badge, empty, heading, pager, runLink, table, when } from "./parts.js";

const NAMED = 3;

export function locksPage(page) {
  page.title("Locks");
  page.show(heading("Locks"));
  page.poll(
    () => get("locks", { after: page.query.after }),
    ({ locks, next }) => {
      const content = locks.length ? lockTable(locks) : empty("No lock is held.");
      page.show(heading("Locks"), h("section.card.flush", content), pager("#/locks", page.query, next));
      return 10 * SECOND;
    },
  );
}

export function throttlesPage(page) {
  page.title("Throttles");
  page.show(heading("Throttles"));
  page.poll(
    () => get("throttles", { after: page.query.after }),
    ({ throttles, next }) => {
      const content = throttles.length ? throttleTable(throttles) : empty("No throttle has been used in the last day.");
      page.show(heading("Throttles"), h("section.card.flush", content), pager("#/throttles", page.query, next));
      return 10 * SECOND;
    },
  );
}

function inLine({ waiting, line }) {
  if (!waiting) return h("span.quiet", "nobody waits");
  const named = line.slice(0, NAMED);
  return [
    `${number(waiting)} waiting`,
    named.map((id) => h("small", runLink(id))),
    named.length > 0 && waiting > named.length && h("small", `and ${number(waiting - named.length)} more`),
  ];
}

function lockTable(locks) {
  const holders = Map.groupBy(locks, (lock) => lock.name);
  // A row is one grant, so a button never comes to stand for another holder.
  const rows = locks.map((lock) => ({
    ...lock,
    grant: `${lock.token} ${lock.name}`,
    isFirst: holders.get(lock.name)[0] === lock,
  }));
  return table("locks", rows, "grant", {
    Lock: ({ name, limit, token }) => [
      h("strong", name),
      h(
        "small",
        `token ${token}`,
        limit > 1 && `, ${number(holders.get(name).length)} of ${number(limit)} places taken`,
      ),
    ],
    State: (lock) => badge(lock.state),
    Holder: (lock) => (lock.run ? runLink(lock.run) : lock.holder),
    Granted: (lock) => when(lock.granted_at),
    Lapses: (lock) =>
      lock.expires_at
        ? [when(lock.expires_at), lock.state === "held" && h("small", "unless renewed")]
        : "when its run ends",
    Line: (lock) => lock.isFirst && inLine(lock),
    Actions: (lock) => h("div.actions", lock.state !== "unlocking" && unlockButton(lock)),
  });
}

function throttleTable(throttles) {
  return table("throttles", throttles, "name", {
    Throttle: (throttle) => h("strong", throttle.name),
    Rate: ({ limit, per, burst }) => [
      `${number(limit)} per ${span(per)}`,
      burst > 1 && h("small", `in bursts of ${number(burst)}`),
    ],
    Line: inLine,
    Clear: ({ clear_at }) => clear_at && when(clear_at),
  });
}
