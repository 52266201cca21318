// Builds the page's elements. Text only ever enters as text nodes, so no name can become markup.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function byId(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no ${type.name} called ${id}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children Those that are false or missing are left out.
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...present(children));
  return made;
}

/**
 * Makes a container hold these. It changes only what differs, so the focus and the selection stay where they are.
 * @param {HTMLElement} container
 * @param {Child[]} children
 */
export function fill(container, ...children) {
  const hadFocus = container.contains(document.activeElement);
  patchChildren(container, element("div", {}, ...children));
  if (hadFocus && !container.contains(document.activeElement)) container.focus({ preventScroll: true });
}

/**
 * Marks an element as the same one from one filling to the next, wherever it then stands.
 * @template {HTMLElement} T
 * @param {string} key
 * @param {T} made
 */
export function keyed(key, made) {
  made.dataset.key = key;
  return made;
}

/** @param {Node} node */
function identity(node) {
  const key = node instanceof HTMLElement ? (node.dataset.key ?? node.getAttribute("href")) : null;
  return `${node.nodeName} ${key}`;
}

/**
 * @param {HTMLElement} parent
 * @param {HTMLElement} model
 */
function patchChildren(parent, model) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const nodes = [...model.childNodes].map((fresh) => patch(spare.get(identity(fresh))?.shift(), fresh));
  for (const node of [...spare.values()].flat()) node.remove();
  // A node that is moved loses the focus, so the others are put around the one that has it.
  const held = nodes.findIndex((node) => node.contains(document.activeElement));
  nodes.forEach((node, at) => {
    const there = parent.childNodes[at] ?? null;
    if (at === held) while (parent.childNodes[at] !== node) parent.append(parent.childNodes[at] ?? "");
    else if (there !== node) parent.insertBefore(node, there);
  });
}

/**
 * @param {ChildNode | undefined} old
 * @param {ChildNode} fresh
 */
function patch(old, fresh) {
  if (!old || old.isEqualNode(fresh)) return old ?? fresh;
  if (!(old instanceof HTMLElement && fresh instanceof HTMLElement)) {
    return Object.assign(old, { nodeValue: fresh.nodeValue });
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === null) old.removeAttribute(name);
    // The content policy bars the attribute `style`, but not the property.
    else if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
  return old;
}

/** @param {Child[]} children */
function present(children) {
  return children.flatMap((child) => (child ? [child] : []));
}

/** @param {string} text */
export function empty(text) {
  return element("p", { className: "empty" }, text);
}

/** @typedef {"good" | "warn" | "bad" | "faint" | ""} Tone */

/**
 * @param {string} text
 * @param {Tone} tone
 */
export function pill(text, tone = "faint") {
  return element("span", { className: `pill ${tone}` }, text);
}

/**
 * @param {number} share From 0 to 1.
 * @param {Tone} tone
 */
export function meter(share, tone = share >= 0.9 ? "warn" : "") {
  const bar = element("i");
  bar.style.width = `${(Math.min(share, 1) * 100).toFixed(1)}%`;
  return element("span", { className: `meter ${tone}` }, bar);
}

/**
 * A list of bars, each under a label and a figure.
 * @param {{key?: string, label: Child, figure: string, share: number, tone?: Tone}[]} rows
 */
export function gauges(rows) {
  const items = rows.map(({ key = "", label, figure, share, tone }) =>
    keyed(
      key,
      element(
        "li",
        {},
        element("span", {}, label),
        element("span", { className: "faint" }, figure),
        meter(share, tone),
      ),
    ),
  );
  return element("ul", { className: "gauges" }, ...items);
}

/** A row of radio buttons. The first is chosen until the user chooses another. */
export class Choice {
  #container;
  #offered = "";

  /**
   * @param {string} id
   * @param {[value: string, label: string][]} options
   * @param {() => void} onChange
   */
  constructor(id, options, onChange) {
    this.#container = byId(id, HTMLElement);
    this.#container.addEventListener("change", onChange);
    this.offer(options);
  }

  get value() {
    return [...this.#container.querySelectorAll("input")].find((input) => input.checked)?.value ?? "";
  }

  /** @param {[value: string, label: string][]} options */
  offer(options) {
    if (this.#offered === JSON.stringify(options)) return;
    this.#offered = JSON.stringify(options);
    const [chosen] = options.find(([value]) => value === this.value) ?? options[0] ?? [];
    const name = this.#container.id;
    const labels = options.map(([value, label]) =>
      element(
        "label",
        {},
        element("input", { type: "radio", name, value, checked: value === chosen }),
        label,
      ),
    );
    this.#container.replaceChildren(...labels);
  }
}
