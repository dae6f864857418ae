// Going back returns to where the page was scrolled. The browser can't do that, because the content comes later.

// By the id of an entry of the history.
const positions = new Map();
let entry;
let wanted = 0;

history.scrollRestoration = "manual";

/** To be called when the address has changed, before the page does. Returns whether it has been here before. */
export function arrive() {
  if (entry) positions.set(entry, wanted || scrollY);
  entry = history.state?.entry ?? `${performance.timeOrigin} ${positions.size}`;
  history.replaceState({ entry }, "");
  wanted = positions.get(entry) ?? 0;
  return positions.has(entry);
}

/** To be called whenever the page has grown. */
export function restoreScroll() {
  if (!wanted) return;
  scrollTo(0, wanted);
  if (scrollY >= wanted - 1) wanted = 0;
}

for (const event of ["wheel", "touchmove", "keydown", "pointerdown"]) addEventListener(event, () => (wanted = 0));
