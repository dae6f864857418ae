// Polling. Every poll costs the operator reads, so there is none while the tab is hidden.

import { Refusal } from "./api.js";

export const SECOND = 1000;
const AFTER_TROUBLE = 4 * SECOND;

const polls = new Set();
let tellOfTrouble;

/** `listener` is told whether any poll is failing, whenever that may have changed. */
export function onTrouble(listener) {
  tellOfTrouble = listener;
}

/**
 * Polls until `signal` aborts. `load` fetches; `render` shows what it fetched, and returns the milliseconds until the
 * next poll, or nothing if that can't change by itself. Returns the way to poll at once.
 */
export function poll(signal, load, render, fail) {
  let timer;
  let latest = 0;
  const state = { trouble: null, owed: false, run };

  async function run() {
    clearTimeout(timer);
    state.owed = document.hidden;
    if (state.owed || signal?.aborted) return;
    const turn = ++latest;
    const overtaken = () => turn !== latest || signal?.aborted;
    let wait;
    try {
      const loaded = await load();
      if (overtaken()) return;
      state.trouble = null;
      wait = render(loaded);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      if (overtaken()) return;
      const lasting = fail && error.status < 500;
      state.trouble = lasting ? null : error.message;
      if (lasting) fail(error);
      else wait = AFTER_TROUBLE;
    }
    showTrouble();
    if (wait != null) timer = setTimeout(run, wait);
  }

  polls.add(state);
  signal?.addEventListener("abort", () => {
    polls.delete(state);
    showTrouble();
  });
  run();
  return run;
}

export function refreshAll() {
  for (const each of polls) each.run();
}

export function between(least, wait, most) {
  return Math.min(Math.max(wait, least), most);
}

function showTrouble() {
  const trouble = [...polls].find((each) => each.trouble)?.trouble;
  const banner = document.getElementById("trouble");
  const text = trouble ? `What you see may be out of date. ${trouble}` : "";
  banner.hidden = !trouble;
  tellOfTrouble?.(Boolean(trouble));
  if (banner.textContent !== text) banner.textContent = text;
}

addEventListener("online", refreshAll);
document.addEventListener("visibilitychange", () => {
  for (const each of polls) if (each.owed) each.run();
});
