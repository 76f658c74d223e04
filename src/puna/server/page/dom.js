// Text reaches the document only as text nodes and attribute values, so it can never run.

export const byId = (id) => document.getElementById(id);

/** Attributes that are false or undefined are left out. Children are nodes, strings and arrays of them. */
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) node.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

export function icon(name) {
  const svg = byId("icon").content.firstElementChild.cloneNode(true);
  svg.firstElementChild.setAttribute("href", `#icon-${name}`);
  return svg;
}

export function button(label, onclick, attributes = {}) {
  return Object.assign(element("button", { type: "button", ...attributes }, label), { onclick });
}

export function iconButton(name, label, onclick) {
  return button(icon(name), onclick, { class: `round ${name}`, "aria-label": label, title: label });
}

/** Make the children of `parent`, from `first` on, equal `wanted`. Nodes that can stay do, and with them
 * the reader's selection, focus and scrolling. */
export function patch(parent, wanted, first = 0) {
  const present = [...parent.childNodes].slice(first);
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node) || (old.nodeName === "BUTTON" && node.nodeName === "BUTTON")) return;
    else if (old instanceof Text && node instanceof Text && node.data.startsWith(old.data)) {
      old.appendData(node.data.slice(old.length));
    } else if (old.cloneNode().isEqualNode(node.cloneNode())) patch(old, [...node.childNodes]);
    else old.replaceWith(node);
  });
  for (const extra of present.slice(wanted.length)) extra.remove();
}
