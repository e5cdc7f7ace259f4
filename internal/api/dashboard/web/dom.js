// Builds and updates elements. Every string becomes a text node or an
// attribute's value, and none is ever parsed.

export const byId = (id) => document.getElementById(id);

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export const html = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// fill gives parent these children. It changes only what differs, so that an
// update costs the reader neither focus, selection nor a click under way.
// A child with data-key is matched by it, and the others by position.
export function fill(parent, ...children) {
  const wanted = [...build(document.createElement("div"), {}, children).childNodes];
  const keyOf = (node, i) => node.dataset?.key ?? i;
  const old = new Map([...parent.childNodes].map((node, i) => [keyOf(node, i), node]));
  const kept = wanted.map((node, i) => {
    const match = old.get(keyOf(node, i));
    if (match?.nodeName !== node.nodeName) return node;
    old.delete(keyOf(node, i));
    return update(match, node);
  });
  for (const node of old.values()) node.remove();
  const focused = document.activeElement;
  kept.forEach((node, i) => {
    if (parent.childNodes[i] !== node) parent.insertBefore(node, parent.childNodes[i] ?? null);
  });
  if (document.activeElement !== focused && parent.contains(focused)) focused.focus({ preventScroll: true });
}

function update(node, model) {
  if (node.isEqualNode(model)) return node;
  if (node.nodeType === Node.TEXT_NODE) {
    node.data = model.data;
    return node;
  }
  for (const name of node.getAttributeNames()) if (!model.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of model.attributes) node.setAttribute(name, value);
  fill(node, ...model.childNodes);
  return node;
}

// onPick calls pick with the key of the item under parent that is clicked, and
// whether that was by a pointer.
export function onPick(parent, pick) {
  parent.addEventListener("click", (event) => {
    const item = event.target.closest("[data-key]");
    if (item) pick(item.dataset.key, event.detail > 0);
  });
}

// rowButton is what the keyboard reaches a table's row by. A table is one stop
// for Tab, and withArrows moves within it.
export const rowButton = (pressed, isStop, ...children) =>
  html("button", { type: "button", class: "row", "aria-pressed": pressed, tabindex: isStop ? 0 : -1 }, ...children);

export const focusedKey = (body) => (body.contains(document.activeElement) ? document.activeElement.closest("[data-key]").dataset.key : null);

// tabStop returns the key of the row that Tab should stop at.
export const tabStop = (body, keys, picked) => [focusedKey(body), picked].find((key) => keys.includes(key)) ?? keys[0];

export function withArrows(body) {
  body.addEventListener("keydown", (event) => {
    const buttons = [...body.querySelectorAll("button")];
    const at = buttons.indexOf(event.target);
    const next = buttons[{ ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: buttons.length - 1 }[event.key]];
    if (!next) return;
    event.preventDefault();
    event.target.tabIndex = -1;
    next.tabIndex = 0;
    next.focus();
  });
}
