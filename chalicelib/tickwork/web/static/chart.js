// A bar chart, made of plain elements so that it fits any width.

import { h } from "./dom.js";

/** `bars` are elements from `bar`; `scale` is the labels of the top and the middle; `axis` is the labels below. */
export function chart(summary, bars, scale, axis) {
  return h(
    "figure.chart",
    { role: "img", "aria-label": summary },
    h(
      "div.scale",
      [...scale, "0"].map((label) => h("span", label)),
    ),
    h("div.bars", bars),
    h("div.axis", axis),
  );
}

/** `share` is of the chart's height. Anything above nothing stays visible. */
export function bar(tag, share, attributes, ...inside) {
  return h(tag, attributes, h("span", { style: { height: share > 0 ? `max(${share * 100}%, 2px)` : "0" } }, inside));
}

/** The least round, even number that isn't below `value`. */
export function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [1, 2, 3, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= value && top % 2 === 0);
}
