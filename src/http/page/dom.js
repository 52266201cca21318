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
 * Replaces what a container holds, unless that would change nothing. A link keeps the focus.
 * @param {HTMLElement} container
 * @param {Child[]} children
 */
export function fill(container, ...children) {
  const fresh = /** @type {HTMLElement} */ (container.cloneNode());
  fresh.append(...present(children));
  if (fresh.isEqualNode(container)) return;
  const focused = container.querySelector("a:focus")?.getAttribute("href");
  container.replaceChildren(...fresh.childNodes);
  const links = [...container.querySelectorAll("a")];
  links.find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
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
 * @param {{label: Child, figure: string, share: number, tone?: Tone}[]} rows
 */
export function gauges(rows) {
  const items = rows.map(({ label, figure, share, tone }) =>
    element(
      "li",
      {},
      element("span", {}, label),
      element("span", { className: "faint" }, figure),
      meter(share, tone),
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
