// The pairs of a name and a value below the editor.

import { find, html } from "./dom.js";

const bar = find("div", "parameters");

const pairs = () => [...bar.children].map((pair) => [...pair.querySelectorAll("input")]);

/** @type {(name: string, kind?: string) => HTMLElement} */
export function addParameter(name, kind = "added") {
  const value = html("input", { placeholder: "value", "aria-label": `Value of ${name || "the parameter"}` });
  const remove = html("button", { "aria-label": "Remove the parameter", click: () => pair.remove() }, "×");
  /** @type {HTMLElement} */
  const pair = html(
    "span",
    { class: kind },
    html("input", { value: name, placeholder: "name", "aria-label": "Name" }),
    " = ",
    value,
    " ",
    remove,
  );
  return bar.appendChild(pair);
}

/**
 * Follows the names that the text marks. One that has a value stays.
 * @type {(names: string[]) => void}
 */
export function showParameters(names) {
  for (const [name, value] of pairs()) {
    if (!value.value && !names.includes(name.value)) name.closest(".found")?.remove();
  }
  names.filter((name) => pairs().every(([own]) => own.value !== name)).forEach((name) => addParameter(name, "found"));
}

/** A value is JSON if it reads as JSON. It is sent as it was typed, since parsing would round a long number. */
export function parametersJson() {
  const member = (/** @type {HTMLInputElement[]} */ [name, { value }]) => {
    try {
      JSON.parse(value);
    } catch {
      value = JSON.stringify(value);
    }
    return `${JSON.stringify(name.value)}:${value}`;
  };
  return `{${pairs()
    .filter(([name]) => name.value)
    .map(member)
    .join(",")}}`;
}
