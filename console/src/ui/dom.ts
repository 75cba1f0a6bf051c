// Building and updating the page. A string always becomes a text node or an attribute's value.

export type Child = Node | string | false | null | undefined | Child[];
type Attributes = Record<string, string | number | boolean | null | undefined>;

function nodesOf(child: Child): Node[] {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  if (!child) return [];
  return [typeof child === "string" ? document.createTextNode(child) : child];
}

function fill<E extends Element>(element: E, attributes: Attributes, children: Child): E {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== null && value !== undefined)
      element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const node of nodesOf(children)) element.append(node);
  return element;
}

export function h<K extends keyof HTMLElementTagNameMap>(
  tag: K,
  attributes: Attributes = {},
  ...children: Child[]
): HTMLElementTagNameMap[K] {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag: string, attributes: Attributes, ...children: Child[]): SVGElement {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Puts these very nodes there, for those that hold state of their own. */
export function replace(parent: Element, ...children: Child[]): void {
  parent.replaceChildren(...nodesOf(children));
}

function keyOf(node: Node): string {
  return `${node.nodeName} ${(node instanceof HTMLElement && node.dataset.key) || ""}`;
}

function become(old: Node, wanted: Node): void {
  if (!(old instanceof Element && wanted instanceof Element)) {
    if (old.nodeValue !== wanted.nodeValue) old.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old instanceof HTMLElement && wanted instanceof HTMLElement) old.onclick = wanted.onclick;
  patch(old, [...wanted.childNodes]);
}

/**
 * Makes `parent` look like `children` but keeps the nodes that it has, and so the focus, the
 * selection and the scroll position. A node with a `data-key` only ever stands for that key.
 * Of the handlers, only `onclick` is carried over.
 */
export function patch(parent: Element, ...children: Child[]): void {
  const spare = new Map<string, Node[]>();
  for (const node of parent.childNodes) {
    const alike = spare.get(keyOf(node)) ?? [];
    spare.set(keyOf(node), alike);
    alike.push(node);
  }
  const nodes = nodesOf(children).map((wanted) => {
    const old = spare.get(keyOf(wanted))?.shift();
    if (old) become(old, wanted);
    return old ?? wanted;
  });
  for (const node of [...spare.values()].flat()) parent.removeChild(node);
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}
