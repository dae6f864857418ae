// Held and reserved locks.

import { unlockButton } from "./actions.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { SECOND } from "./live.js";
import { badge, empty, heading, pager, runLink, table, when } from "./parts.js";

export function locksPage(page) {
  page.title("Locks");
  page.show(heading("Locks"));
  page.poll(
    () => get("locks", { after: page.query.after }),
    ({ locks, next }) => {
      const content = locks.length ? list(locks) : empty("No lock is held.");
      page.show(heading("Locks"), h("section.card.flush", content), pager("#/locks", page.query, next));
      return 10 * SECOND;
    },
  );
}

function list(locks) {
  return table("locks", locks, "name", {
    Lock: (lock) => [h("strong", lock.name), h("small", `token ${lock.token}`)],
    State: (lock) => badge(lock.state),
    Holder: (lock) => (lock.run ? runLink(lock.run) : lock.holder),
    Granted: (lock) => when(lock.granted_at),
    Lapses: (lock) =>
      lock.expires_at
        ? [when(lock.expires_at), lock.state === "held" && h("small", "unless renewed")]
        : "when its run ends",
    Actions: (lock) => h("div.actions", unlockButton(lock)),
  });
}
