// The buttons that change something, with their questions and answers.

import { path, Refusal, send } from "./api.js";
import { h, show } from "./dom.js";
import { count } from "./format.js";
import { refreshAll, SECOND } from "./live.js";
import { button, runAddress, runLink } from "./parts.js";

let toastTimer;

function say(message, bad = false) {
  const toast = document.getElementById("toast");
  toast.classList.toggle("bad", bad);
  show(toast, message);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => show(toast), (bad ? 15 : 6) * SECOND);
}

/** Resolves to the fields' values, or to null if the user backs out. */
function ask(question, detail, verb, ...fields) {
  const dialog = document.querySelector("dialog");
  return new Promise((resolve) => {
    const onsubmit = (event) => {
      event.preventDefault();
      resolve(Object.fromEntries(new FormData(event.target)));
      dialog.close();
    };
    const choices = h(
      "div.actions",
      button("Go back", () => dialog.close()),
      h("button.primary", verb),
    );
    dialog.replaceChildren(
      h("form", { onsubmit }, h("h2", { id: "question" }, question), h("p", detail), fields, choices),
    );
    dialog.onclose = () => resolve(null);
    dialog.showModal();
  });
}

const field = (label, attributes) => h("label", label, h("input", attributes));

const underWay = new WeakSet();

/** `act` returns what to tell the user. A second click while it works does nothing. */
function action(label, subject, act, attributes) {
  async function onclick({ currentTarget: pressed, detail: clicks }) {
    if (underWay.has(pressed) || clicks > 1) return;
    underWay.add(pressed);
    try {
      const outcome = await act();
      if (!outcome) return;
      say(outcome);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      say(error.message, true);
    } finally {
      underWay.delete(pressed);
    }
    refreshAll();
    // By now a worker has had time to act on it.
    setTimeout(refreshAll, 2 * SECOND);
  }
  return button(label, onclick, { "aria-label": subject && `${label} ${subject}`, ...attributes });
}

function openRun(run) {
  location.hash = runAddress(run.id);
}

/** It goes to the new run's page, unless it is given `stay` to call instead. */
export function triggerButton({ name }, stay) {
  const act = async () => {
    const run = await send(path`jobs/${name}/trigger`);
    if (!stay) return openRun(run);
    stay();
    return [`Triggered ${name}. `, runLink(run.id, "See the run")];
  };
  return action("Trigger", name, act, { class: !stay && "primary" });
}

export function pauseButton({ name, paused }) {
  if (paused) return action("Resume", name, () => send(path`jobs/${name}/resume`).then(() => `Resumed ${name}.`));
  return action("Pause", name, async () => {
    const why = field("Reason (optional)", { name: "reason", maxlength: 500, autocomplete: "off" });
    const given = await ask(`Pause ${name}?`, "No new occurrence starts. Runs that have begun go on.", "Pause", why);
    if (!given) return null;
    await send(path`jobs/${name}/pause`, { reason: given.reason.trim() || null });
    return `Paused ${name}.`;
  });
}

export function backfillButton({ name, backfill }) {
  const address = path`jobs/${name}/backfill`;
  if (backfill)
    return action("Stop backfill", null, () => send(address, {}, "DELETE").then(() => "Stopped the backfill."));
  return action("Backfill", name, async () => {
    const given = await ask(
      `Backfill ${name}`,
      "Runs the past occurrences that haven't succeeded, oldest first, one at a time.",
      "Backfill",
      field("From (UTC)", { name: "start", type: "datetime-local", required: true }),
      field("Until, not including (UTC)", { name: "end", type: "datetime-local", required: true }),
      h("label.check", h("input", { name: "rerun", type: "checkbox" }), "Also those that succeeded"),
    );
    if (!given) return null;
    const started = await send(address, { start: `${given.start}Z`, end: `${given.end}Z`, rerun: "rerun" in given });
    return started.total ? `Backfilling ${count(started.total, "occurrence")}.` : "That range has no past occurrence.";
  });
}

// One replaces the other as the run ends. Their keys differ, so that a key press meant for Cancel can't retry.
export const retryButton = ({ id }) =>
  action("Retry", null, () => send(path`runs/${id}/retry`).then(openRun), { class: "primary", key: "retry" });

export function cancelButton({ id }) {
  const act = async () => {
    if (!(await ask("Cancel this run?", "If it is running, its task is stopped where it is.", "Cancel the run")))
      return null;
    const run = await send(path`runs/${id}/cancel`);
    return run.cancelling ? "The run will be stopped within seconds." : "Cancelled.";
  };
  return action("Cancel", null, act, { key: "cancel" });
}

/** A button that asks first, and then passes on the API's own message. */
function confirmed(label, subject, question, detail, address, body) {
  return action(
    label,
    subject,
    async () => (await ask(question, detail, label)) && (await send(address, body)).message,
  );
}

export const unlockButton = ({ name }) =>
  confirmed(
    "Unlock",
    name,
    `Unlock ${name}?`,
    "Others may take it at once. A run that has it is stopped.",
    "locks/unlock",
    { name },
  );

export function haltButton({ halted_at }) {
  if (halted_at) return action("Unhalt", null, async () => (await send("unhalt")).message);
  return confirmed(
    "Halt",
    null,
    "Halt everything?",
    "Nothing new starts until you unhalt, and nothing is lost.",
    "halt",
  );
}
