// Builds and updates elements. A string only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | false | undefined} Child */
/** @typedef {Record<string, string | number>} Attributes */

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function byId(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return element;
}

/** @param {Child[]} children */
function nodesOf(children) {
  return children.flatMap((child) =>
    child ? [typeof child === "string" ? new Text(child) : child] : [],
  );
}

/**
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
  element.append(...nodesOf(children));
  return element;
}

/** @type {(tag: string, attributes: Attributes, ...children: Child[]) => HTMLElement} */
export const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes: Attributes, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Makes `parent` hold `children`, and leaves alone what is the same. So a redraw ends no selection
 * or tooltip, and a screen reader hears only what has changed.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, ...children) {
  const present = [...parent.childNodes];
  const wanted = nodesOf(children);
  for (const [at, node] of wanted.entries()) {
    const old = present[at];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) patch(old, node);
  }
  for (const surplus of present.slice(wanted.length)) surplus.remove();
}

/**
 * @param {ChildNode} old
 * @param {Node} node
 */
function patch(old, node) {
  if (!(old instanceof Element && node instanceof Element && old.tagName === node.tagName)) {
    old.replaceWith(node);
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) old.setAttribute(name, value);
  update(old, ...node.childNodes);
}
