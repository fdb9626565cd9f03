// Every element is made here, and a text is only ever added as a text, so data can't become markup.

/** @typedef {Node | string | false | undefined} Child */
/** @typedef {Record<string, string | number | ((event: Event) => unknown)>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes A function listens for the event of that name.
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, String(value));
  }
  for (const child of children) if (child) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes: Attributes, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} id
 */
export const find = (tag, id) => /** @type {HTMLElementTagNameMap[Tag]} */ (document.querySelector(`${tag}#${id}`));

/** @type {(text: string) => HTMLElement} */
export const faint = (text) => html("span", { class: "faint" }, text);

/** @type {(number: number, unit: string) => string} */
export const count = (number, unit) => `${number.toLocaleString("en")} ${unit}${number === 1 ? "" : "s"}`;

/** @type {(milliseconds: number) => string} */
export function duration(milliseconds) {
  /** @type {[number, string][]} */
  const units = [
    [86_400_000, "d"],
    [3_600_000, "h"],
    [60_000, "min"],
    [1000, "s"],
  ];
  const [size, unit] = units.find(([size]) => milliseconds >= size) ?? [1, "ms"];
  return `${Number((milliseconds / size).toPrecision(3))}\u00a0${unit}`;
}

/**
 * Makes the buttons in `list` switch between their panels, also by the arrow keys.
 * @param {HTMLElement} list
 * @param {(panel: string) => void} shown
 * @returns {(panel: string) => void} Shows a panel.
 */
export function tabs(list, shown) {
  const buttons = [...list.querySelectorAll("button")];
  const panels = buttons.map((button) => button.getAttribute("aria-controls") ?? "");
  /** @type {(panel: string) => void} */
  const show = (panel) => {
    buttons.forEach((button, index) => {
      const isChosen = panels[index] === panel;
      button.ariaSelected = String(isChosen);
      button.tabIndex = isChosen ? 0 : -1;
      document.getElementById(panels[index])?.toggleAttribute("hidden", !isChosen);
    });
    shown(panel);
  };
  buttons.forEach((button, index) => {
    button.onclick = () => show(panels[index]);
    button.onkeydown = ({ key }) => {
      const step = { ArrowLeft: buttons.length - 1, ArrowRight: 1 }[key];
      if (!step) return;
      buttons[(index + step) % buttons.length].focus();
      show(panels[(index + step) % buttons.length]);
    };
  });
  show(panels[0]);
  return show;
}
