// Making and changing elements. A string always becomes a text node: nothing here parses HTML.

export const byId = (id) => document.getElementById(id);

/** Attributes that are false or missing are left out, and so are such children. A function is a listener. */
export function element(tag, attributes = {}, children = []) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  for (const child of [children].flat(Infinity)) if (child) node.append(child);
  return node;
}

const SVG = "http://www.w3.org/2000/svg";

export function iconButton(icon, label, attributes = {}) {
  const picture = document.createElementNS(SVG, "svg");
  picture.appendChild(document.createElementNS(SVG, "use")).setAttribute("href", `#icon-${icon}`);
  return element(
    "button",
    { type: "button", class: "icon", "aria-label": label, title: label, ...attributes },
    picture,
  );
}

/**
 * Makes the children of `parent`, after the first `kept`, look like `nodes`. What is already right stays, and with
 * it the reader's selection, focus and place in a wide table.
 */
export function patch(parent, nodes, kept = 0) {
  let old = parent.childNodes[kept];
  for (const node of nodes) {
    const next = old?.nextSibling;
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) patchNode(old, node);
    old = next;
  }
  while (old) {
    const next = old.nextSibling;
    old.remove();
    old = next;
  }
}

function patchNode(old, node) {
  if (old instanceof Text && node instanceof Text) {
    if (node.data.startsWith(old.data)) old.appendData(node.data.slice(old.length));
    else old.data = node.data;
  } else if (old.cloneNode().isEqualNode(node.cloneNode())) {
    patch(old, [...node.childNodes]);
  } else {
    old.replaceWith(node);
  }
}

/** Has a screen reader say this. */
export function announce(words) {
  byId("announcer").textContent = words;
}

export const count = (number) => Math.round(number).toLocaleString("en");
