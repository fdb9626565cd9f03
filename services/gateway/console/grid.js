// The rows. Only those in view are elements, so their number does not matter.

import { find, html } from "./dom.js";

const ROW_PIXELS = 26;
// Browsers cut off an element that is much taller.
const MAX_PIXELS = 15_000_000;
const MAX_CELL_CHARACTERS = 2000;
const panel = find("div", "grid");

let drawRows = () => {};

/** @type {(value: unknown) => string} */
export const shown = (value) => (value === null ? "NULL" : typeof value === "string" ? value : JSON.stringify(value));

/** @type {(result: import("./api.js").Result, column: number) => boolean} */
export const isNumeric = ({ columns, rows }, column) =>
  /^(tinyint|smallint|integer|bigint|real|double|decimal)[^[]*$/.test(columns[column].type) ||
  typeof rows[0]?.[column] === "number";

/** @type {(result: import("./api.js").Result) => void} */
export function showGrid(result) {
  const { columns, rows } = result;
  const sides = columns.map((_, index) => (isNumeric(result, index) ? "right" : ""));
  // JSON drops the zeros at the end of an amount.
  const places = columns.map(({ type }) => Number(/^decimal\(\d+,([1-4])\)$/.exec(type)?.[1] ?? 0));
  /** @type {(value: unknown, column: number) => string} */
  const written = (value, column) =>
    typeof value === "number" && places[column] && Math.abs(value) < 1e11
      ? value.toFixed(places[column])
      : shown(value);
  const sample = rows.filter(
    (_, index) => index < 100 || index % Math.ceil(rows.length / 100) === 0 || index === rows.length - 1,
  );
  const widths = columns.map(({ name }, index) =>
    Math.min(60, Math.max(name.length, ...sample.map((row) => written(row[index], index).length))),
  );
  const names = columns.map(({ name, type }, index) =>
    html("div", { role: "columnheader", class: sides[index], title: type }, name),
  );
  const body = html("div", { role: "rowgroup" });
  const grid = html(
    "div",
    { class: "grid", role: "table", "aria-rowcount": rows.length + 1 },
    html("div", { role: "row", class: "head" }, html("div"), ...names),
    body,
  );
  const height = Math.min(MAX_PIXELS, (rows.length + 1) * ROW_PIXELS);
  grid.style.setProperty(
    "--widths",
    [String(rows.length).length, ...widths].map((width) => `calc(${width + 1}ch + 20px)`).join(" "),
  );
  grid.style.height = `${height}px`;

  /** @type {(value: unknown, column: number) => HTMLElement} */
  const cell = (value, column) => {
    const text = written(value, column).slice(0, MAX_CELL_CHARACTERS);
    return html(
      "div",
      { role: "cell", class: value === null ? `null ${sides[column]}` : sides[column], title: text },
      text,
    );
  };
  drawRows = () => {
    const scale = Math.max(
      1,
      ((rows.length + 1) * ROW_PIXELS - panel.clientHeight) / Math.max(1, height - panel.clientHeight),
    );
    const top = panel.scrollTop * scale;
    const first = Math.floor(top / ROW_PIXELS);
    const line = (/** @type {unknown[]} */ row, /** @type {number} */ index) =>
      html(
        "div",
        { role: "row", "aria-rowindex": first + index + 2 },
        html("div", { class: "faint right" }, String(first + index + 1)),
        ...row.map(cell),
      );
    body.replaceChildren(...rows.slice(first, first + Math.ceil(panel.clientHeight / ROW_PIXELS) + 1).map(line));
    body.style.transform = `translateY(${panel.scrollTop - (top % ROW_PIXELS)}px)`;
  };
  panel.replaceChildren(...(columns.length ? [grid] : []));
  panel.scrollTo(0, 0);
  drawRows();
}

panel.onscroll = () => drawRows();
new ResizeObserver(() => drawRows()).observe(panel);
