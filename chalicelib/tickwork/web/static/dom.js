// Making and updating elements. A string always becomes a text node: nothing here parses markup.

const HANDLERS = ["onclick", "oninput", "onsubmit"];

/** h("a.quiet", { href }, "text"). `key` names an element across updates. Null and false children are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (HANDLERS.includes(name)) element[name] = value;
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name === "key" ? "data-key" : name, value === true ? "" : value);
  }
  element.classList.add(...classes);
  element.append(...nodes(rest));
  return element;
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(child)));
}

/** Gives `parent` these children by changing those it has, so that focus, selection and scrolling survive. */
export function show(parent, ...children) {
  const unused = Map.groupBy(parent.childNodes, identity);
  const pairs = nodes(children).map((wanted) => [unused.get(identity(wanted))?.shift(), wanted]);
  for (const stale of [...unused.values()].flat()) stale.remove();
  let place = parent.firstChild;
  for (const [present, wanted] of pairs) {
    if (present) update(present, wanted);
    if (present && present === place) place = place.nextSibling;
    else parent.insertBefore(present ?? wanted, place);
  }
}

function identity(node) {
  return `${node.nodeName} ${node.dataset?.key ?? ""}`;
}

// Text that is selected stays as it is until the selection moves off it.
const heldBack = new Map();

function setText(node, text) {
  heldBack.delete(node);
  if (node.data === text) return;
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(node, true)) heldBack.set(node, text);
  else node.data = text;
}

document.addEventListener("selectionchange", () => {
  for (const [node, text] of [...heldBack]) setText(node, text);
});

function update(present, wanted) {
  if (present === wanted) return;
  if (present instanceof Text) return setText(present, wanted.data);
  for (const name of new Set([...present.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    // Whether a <details> is open is its user's choice.
    if (name === "open" || value === present.getAttribute(name)) continue;
    if (name === "style") present.style.cssText = wanted.style.cssText;
    else if (value === null) present.removeAttribute(name);
    else present.setAttribute(name, value);
  }
  for (const name of HANDLERS) present[name] = wanted[name];
  show(present, [...wanted.childNodes]);
}
