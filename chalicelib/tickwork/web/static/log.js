// A run's log, which grows as lines arrive.

import { get, path } from "./api.js";
import { h, show } from "./dom.js";
import { count, until } from "./format.js";
import { between, SECOND } from "./live.js";
import { block, button, card } from "./parts.js";

// CloudWatch may take this long to show a run's last lines.
const LATE = 120 * SECOND;
const LINES_AT_A_TIME = 4000;

/** Returns the card, and `update`, which is to be told of the run whenever it is read. */
export function followLog(page, run) {
  const lines = block(null, "Log lines");
  const footer = h("p.quiet", "Reading the log…");
  const element = card("Log", lines, footer);
  let after;
  let room = LINES_AT_A_TIME;
  let lastNews = Date.now();

  function more() {
    room += LINES_AT_A_TIME;
    lines.focus();
    read();
  }

  function render(found) {
    after = found.next;
    const following = lines.scrollHeight - lines.scrollTop - lines.clientHeight < 8;
    lines.append(...found.lines.map(line));
    if (following && !run.finished_at) lines.scrollTop = lines.scrollHeight;
    const shown = lines.childElementCount;
    if (shown >= room) {
      show(footer, `The first ${count(shown, "line")}. `, button("Show more", more));
      return null;
    }
    const over = run.finished_at && until(run.finished_at) < -LATE;
    show(footer, !shown && (over ? "There are no lines. Logs may expire before runs do." : "There are no lines yet."));
    if (found.lines.length) lastNews = Date.now();
    // Pages end at a size, not at a count, so only an empty one shows that nothing is left.
    if (over) return found.lines.length ? 0 : null;
    return between(2 * SECOND, (Date.now() - lastNews) / 2, 30 * SECOND);
  }

  // A log that can't be read mustn't hide the run.
  const load = () => get(path`runs/${run.id}/logs`, { after }).catch((error) => ({ error }));
  const read = page.poll(load, (found) => {
    if (!found.error) return render(found);
    show(
      footer,
      found.error.message,
      " ",
      button("Try again", () => read()),
    );
    return null;
  });

  function update(latest) {
    const changed = latest.state !== run.state;
    run = latest;
    if (!changed) return;
    lastNews = Date.now();
    read();
  }

  return { card: element, update };
}

function line({ at, level, message, action }) {
  const attributes = { "data-level": level, class: action !== "task.output" && "quiet" };
  return h("span.line", h("time.quiet", { datetime: at }, at.slice(11, 19)), " ", h("span", attributes, message), "\n");
}
