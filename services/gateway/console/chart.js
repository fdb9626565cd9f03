// Bar, line and scatter charts of two columns.

import { count, faint, find, html, svg } from "./dom.js";
import { isNumeric, shown } from "./grid.js";

/** @typedef {import("./api.js").Result} Result */

/** @type {Record<string, number>} */
const MAX_POINTS = { bar: 200, line: 100_000, scatter: 10_000 };
const MARGIN = { left: 70, right: 30, top: 12, bottom: 30 };
const panel = find("div", "chart");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 6 }).format;

let draw = () => {};

/**
 * Round numbers that span the values.
 * @type {(values: number[]) => number[]}
 */
function ticks(values) {
  const [least, most] = [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
  const rough = (most - least || Math.abs(most) || 1) / 5;
  const step =
    [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(rough))).find((step) => step >= rough) ?? rough;
  const first = Math.floor(least / step);
  return Array.from({ length: Math.max(1, Math.ceil(most / step) - first) + 1 }, (_, index) => (first + index) * step);
}

/** @type {(marks: number[], from: number, to: number) => (value: number) => number} */
const scale = (marks, from, to) => (value) =>
  from + ((value - marks[0]) / (marks[marks.length - 1] - marks[0])) * (to - from);

/** @type {(result: Result, kind: string, across: number, up: number) => SVGElement[]} */
function shapes(result, kind, across, up) {
  const isTime = /^(date|timestamp)/.test(result.columns[across].type);
  const isContinuous = kind !== "bar" && (isTime || isNumeric(result, across));
  /** @type {(value: unknown) => number} */
  const place = (value) =>
    value === null ? NaN : isTime ? Date.parse(String(value).replace(/(T[\d:.]+)$/, "$1Z")) : Number(value);
  const points = result.rows
    .slice(0, MAX_POINTS[kind])
    .map((row, index) => ({
      label: shown(row[across]),
      x: isContinuous ? place(row[across]) : index,
      y: row[up] === null ? NaN : Number(row[up]),
    }))
    .filter(({ x, y }) => Number.isFinite(x) && Number.isFinite(y))
    .sort((a, b) => a.x - b.x);
  if (!points.length) return [svg("text", { x: 20, y: 30 }, "Choose a column of numbers for the height")];

  const [right, bottom] = [panel.clientWidth - MARGIN.right, panel.clientHeight - 44 - MARGIN.bottom];
  const [first, last] = [points[0].x, points[points.length - 1].x];
  const ys = ticks([...points.map(({ y }) => y), ...(kind === "bar" ? [0] : [])]);
  const xs = isContinuous && !isTime ? ticks([first, last]) : [first - 0.5, last + 0.5];
  const [x, y] = [scale(xs, MARGIN.left, right), scale(ys, bottom, MARGIN.top)];
  let free = 0;
  const labels = (isContinuous && !isTime ? xs.map((own) => ({ x: own, label: compact(own) })) : points).filter(
    (point) => {
      const half = Math.min(point.label.length, 20) * 4;
      return x(point.x) - half >= free && (free = x(point.x) + half);
    },
  );
  const width = Math.min(120, (x(1) - x(0)) * 0.8);
  const mark = (/** @type {typeof points[0]} */ point) => {
    const title = svg("title", {}, `${point.label}: ${point.y}`);
    if (kind === "scatter")
      return svg("circle", { class: "mark", cx: x(point.x), cy: y(point.y), r: 3, opacity: 0.7 }, title);
    const [top, height] = [Math.min(y(0), y(point.y)), Math.abs(y(0) - y(point.y))];
    return svg("rect", { class: "mark", x: x(point.x) - width / 2, y: top, width, height }, title);
  };
  return [
    ...ys.map((own) => svg("line", { class: "rule", x1: MARGIN.left, x2: right, y1: y(own), y2: y(own) })),
    ...ys.map((own) => svg("text", { x: MARGIN.left - 8, y: y(own) + 4, "text-anchor": "end" }, compact(own))),
    ...labels.map((point) =>
      svg("text", { x: x(point.x), y: bottom + 20, "text-anchor": "middle" }, point.label.slice(0, 20)),
    ),
    ...(kind === "line"
      ? [svg("polyline", { class: "trace", points: points.map((point) => `${x(point.x)},${y(point.y)}`).join(" ") })]
      : points.map(mark)),
  ];
}

/** @type {(result: Result) => void} */
export function showChart(result) {
  const names = result.columns.map(({ name }) => name);
  /** @type {(label: string, options: string[], chosen: number) => HTMLSelectElement} */
  const choice = (label, options, chosen) => {
    const select = html(
      "select",
      { "aria-label": label, change: () => draw() },
      ...options.map((name) => html("option", {}, name)),
    );
    select.selectedIndex = Math.max(0, chosen);
    return select;
  };
  const kind = choice("Kind of chart", Object.keys(MAX_POINTS), result.rows.length > MAX_POINTS.bar ? 1 : 0);
  const [across, up] = [
    choice("Across", names, 0),
    choice(
      "Height",
      names,
      names.findLastIndex((_, index) => isNumeric(result, index)),
    ),
  ];
  const [picture, note] = [svg("svg", { role: "img", "aria-label": "The chart" }), faint("")];
  draw = () => {
    if (!panel.clientWidth || !names.length) return;
    note.textContent =
      result.rows.length > MAX_POINTS[kind.value] ? `Only the first ${count(MAX_POINTS[kind.value], "row")}` : "";
    picture.replaceChildren(...shapes(result, kind.value, across.selectedIndex, up.selectedIndex));
  };
  panel.replaceChildren(html("div", { class: "bar" }, kind, "of", up, "by", across, note), picture);
  draw();
}

new ResizeObserver(() => draw()).observe(panel);
