// The pages beside the editor's. Each function asks the gateway and gives what to show.

import { call, json } from "./api.js";
import { count, duration, faint, html, svg } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {{script: string, output?: string, reads: string[], built_at?: string, rows?: number, error?: string}} Script */

const CARD = { width: 240, height: 72, across: 300, down: 92 };

/** @type {(time: string) => string} */
const ago = (time) => `${duration(Math.max(1000, Math.round((Date.now() - Date.parse(time)) / 1000) * 1000))} ago`;

/** @type {(titles: string[], rows: Child[][], none: string) => HTMLElement} */
function table(titles, rows, none) {
  if (!rows.length) return faint(none);
  const head = html("tr", {}, ...titles.map((title) => html("th", {}, title)));
  return html("table", {}, head, ...rows.map((row) => html("tr", {}, ...row.map((cell) => html("td", {}, cell)))));
}

async function outputs() {
  /** @type {Script[]} */
  const scripts = (await json("v1/materializations")).scripts;
  if (!scripts.length) return faint("No saved script has an @output.");
  /** @type {Map<string, {x: number, y: number}>} */
  const places = new Map();
  // A script comes after those that it reads, and stands to their right.
  for (const { script, reads } of scripts) {
    const x = Math.max(0, ...reads.map((other) => (places.get(other)?.x ?? 0) + CARD.across));
    places.set(script, { x, y: [...places.values()].filter((other) => other.x === x).length * CARD.down });
  }
  const at = (/** @type {string} */ script) => places.get(script) ?? { x: 0, y: 0 };
  const edge = (/** @type {string} */ from, /** @type {string} */ to) => {
    const [x1, y1, x2, y2] = [
      at(from).x + CARD.width,
      at(from).y + CARD.height / 2,
      at(to).x,
      at(to).y + CARD.height / 2,
    ];
    return svg("path", {
      class: "edge",
      d: `M${x1},${y1} C${x1 + 30},${y1} ${x2 - 30},${y2} ${x2},${y2} m-7,-4 l7,4 l-7,4`,
    });
  };
  const card = (/** @type {Script} */ { script, output, built_at, rows, error }) => {
    const age = built_at
      ? `${count(rows ?? 0, "row")}, ${ago(built_at)}`
      : output && "not built in the recorded history";
    const state = error ? html("div", { class: "failed" }, error) : html("div", {}, age);
    const node = html(
      "div",
      { class: output ? "card source" : "card", title: error ?? script },
      html("b", {}, output ?? "inlined"),
      html("div", {}, faint(script)),
      state,
    );
    Object.assign(node.style, { left: `${at(script).x}px`, top: `${at(script).y}px` });
    return node;
  };
  const edges = svg(
    "svg",
    { overflow: "visible" },
    ...scripts.flatMap(({ script, reads }) => reads.map((other) => edge(other, script))),
  );
  return html("div", { class: "graph" }, edges, ...scripts.map(card));
}

async function models() {
  /** @type {{name: string, version: number, model_class: string, features: {name: string}[], metric?: string, validation_score?: number, created_at: string}[]} */
  const all = (await json("v1/models")).models;
  const rows = all.map((model) => [
    html("b", {}, model.name),
    String(model.version),
    model.model_class,
    model.features.map(({ name }) => name).join(", "),
    model.metric && `${model.metric} ${model.validation_score?.toPrecision(3)}`,
    ago(model.created_at),
  ]);
  return table(
    ["Model", "Version", "Class", "Features", "Score", "Made"],
    rows,
    "There is no model. CREATE MODEL trains one.",
  );
}

async function activity() {
  /** @type {{id: string, status: string, query: string, subject?: string, started_at: string, elapsed_ms: number, rows: number, error?: {detail: string}}[]} */
  const all = (await json("v1/queries")).queries;
  const rows = all.map((query) => [
    html("span", { class: query.status, title: query.error?.detail ?? "" }, query.status),
    html("code", {}, query.query.slice(0, 300)),
    query.subject,
    ago(query.started_at),
    duration(query.elapsed_ms),
    query.rows.toLocaleString("en"),
    query.status === "running" &&
      html("button", { id: query.id, click: () => call(`v1/queries/${query.id}`, { method: "DELETE" }) }, "Cancel"),
  ]);
  return table(["Status", "Query", "Caller", "Started", "Time", "Rows", ""], rows, "No query has run yet.");
}

/** @type {Record<string, (() => Promise<HTMLElement>) | undefined>} */
export const PAGES = { outputs, models, activity };
