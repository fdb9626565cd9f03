// A plain text area, whose own letters are invisible, over a coloured copy of its text.

import { find, html } from "./dom.js";
import { keywords, tokens } from "./syntax.js";

const MAX_COMPLETIONS = 8;
const [area, painted, list] = [find("textarea", "text"), find("pre", "painted"), find("ul", "completions")];
const language = find("select", "language");

/** @type {string[]} */
let names = [];
/** @type {string[]} */
let offered = [];
let chosen = 0;
let typed = "";

/**
 * @param {import("./api.js").Span} [mistake]
 * @returns {HTMLElement | undefined} The token that ends at the caret.
 */
function paint(mistake) {
  const lines = area.value.split("\n");
  // The server counts characters, and the page their halves.
  const before = mistake && [
    ...lines.slice(0, mistake.line - 1),
    [...(lines[mistake.line - 1] ?? "")].slice(0, mistake.column - 1).join(""),
  ];
  const offset = before ? Math.min(before.join("\n").length, area.value.trimEnd().length - 1) : -1;
  let atCaret;
  painted.replaceChildren();
  for (const { text, kind, start } of tokens(`${area.value}\n`, language.value)) {
    const span = html(
      "span",
      { class: start <= offset && offset < start + text.length ? `${kind} mistake` : kind },
      text,
    );
    if (start < area.selectionStart) atCaret = span;
    painted.append(span);
  }
  return atCaret;
}

/** @type {(words: string[]) => void} */
function offer(words) {
  offered = words;
  list.hidden = words.length === 0;
  const option = (/** @type {string} */ word, /** @type {number} */ index) => {
    const pick = (/** @type {Event} */ event) => {
      event.preventDefault();
      accept(word);
    };
    return html(
      "li",
      { id: `completion-${index}`, role: "option", "aria-selected": String(index === chosen), mousedown: pick },
      word,
    );
  };
  list.replaceChildren(...words.map(option));
  area.setAttribute("aria-activedescendant", list.hidden ? "" : `completion-${chosen}`);
}

/** @type {(least: number) => void} */
function complete(least) {
  const token = paint();
  const path = area.value.slice(0, area.selectionStart).match(/[\p{L}\d_.]*$/u)?.[0] ?? "";
  /** @type {(start: string) => string[]} */
  const matching = (start) => {
    typed = start;
    const all = [...names, ...keywords(language.value)];
    const found = all.filter((word) => word.toLowerCase().startsWith(start.toLowerCase()));
    // A whole word needs no help, and the list would take the next key.
    return found.some((word) => word.toLowerCase() === start.toLowerCase()) ? [] : found;
  };
  const whole = matching(path);
  // After an alias and its dot, only the column is completed.
  const found = whole.length || !path.includes(".") ? whole : matching(path.slice(path.lastIndexOf(".") + 1));
  chosen = 0;
  offer(path.length < least || token?.matches(".string, .comment") ? [] : found.slice(0, MAX_COMPLETIONS));
  list.style.left = `${(token?.offsetLeft ?? 0) - area.scrollLeft}px`;
  list.style.top = `${(token?.offsetTop ?? 0) - area.scrollTop + 20}px`;
}

/** @type {(word: string) => void} */
function accept(word) {
  area.setSelectionRange(area.selectionStart - typed.length, area.selectionStart);
  editor.insert(word);
}

export const editor = {
  text: () => area.value,
  underline: paint,
  /** @type {(known: string[]) => void} */
  knows(known) {
    names = known;
  },
  /** @type {(text: string) => void} */
  insert(text) {
    area.focus();
    // Unlike a change of the value, it can be undone.
    document.execCommand("insertText", false, text);
    offer([]);
  },
  /** @type {(text: string) => void} */
  replace(text) {
    area.select();
    editor.insert(text);
  },
};

area.addEventListener("input", () => complete(2));
area.onscroll = () => painted.scrollTo(area.scrollLeft, area.scrollTop);
area.onblur = area.onclick = () => offer([]);
language.addEventListener("change", () => paint());
area.onkeydown = (/** @type {KeyboardEvent} */ event) => {
  /** @type {number | undefined} */
  const step = { ArrowDown: 1, ArrowUp: offered.length - 1 }[event.key];
  if (event.ctrlKey && event.key === " ") complete(0);
  else if (list.hidden) return;
  else if (event.key === "Tab") accept(offered[chosen]);
  else if (step !== undefined) {
    chosen = (chosen + step) % offered.length;
    offer(offered);
  } else if (event.key === "Escape") offer([]);
  else return void (["Enter", "ArrowLeft", "ArrowRight"].includes(event.key) && offer([]));
  event.preventDefault();
  event.stopPropagation();
};
