// The plan as a tree of cards: Weir's operators, and at their leaves what the sources ran.

import { count, duration, faint, find, html } from "./dom.js";

/** @typedef {{connection: string, runs_on: string, sql: string, estimated_rows: number, local: {operation: string, reason: string}[], actual?: {rows: number, elapsed_ms: number, keys: number}}} Fragment */
/** @typedef {{depth: number, text: string, inputs: Operator[]}} Operator */

// They only move rows or columns about.
const PLUMBING = /^(Repartition|Coalesce|Cooperative|Projection|CollectKeys|AfterKeys|KeepKeys|Paced|Spread|Broadcast)/;

/** @type {(plan: string) => Operator[]} */
function parse(plan) {
  /** @type {Operator[]} */
  const open = [{ depth: -1, text: "", inputs: [] }];
  for (const line of plan.split("\n").filter((line) => /^ *[[A-Z]/.test(line))) {
    const operator = { depth: line.search(/\S/), text: line.trim(), inputs: [] };
    while (open[open.length - 1].depth >= operator.depth) open.pop();
    open[open.length - 1].inputs.push(operator);
    open.push(operator);
  }
  return open[0].inputs;
}

/** @type {(fragment: Fragment) => HTMLElement} */
function sourceCard({ connection, runs_on, sql, estimated_rows, local, actual }) {
  const ran = actual && [
    count(actual.rows, "row"),
    duration(actual.elapsed_ms),
    ...(actual.keys ? [`${count(actual.keys, "key")} sent`] : []),
  ];
  return html(
    "div",
    { class: "card source" },
    html("b", { class: "keyword" }, connection),
    faint(` in ${runs_on}`),
    html("div", {}, ran?.join(", ") ?? `about ${count(estimated_rows, "row")}`),
    html("code", {}, sql.slice(0, 600)),
    ...local.map(({ operation, reason }) => html("div", { class: "faint" }, `${operation} stays in Weir: ${reason}`)),
  );
}

/** @type {(text: string) => HTMLElement} */
function operatorCard(text) {
  const name = (text.match(/(\w+?)(Exec)?(:|,|$)/)?.[1] ?? text).replace(/([a-z])([A-Z])/g, "$1 $2");
  const [rows, time] = ["output_rows", "elapsed_compute"].map((metric) => text.match(`${metric}=([^,\\]]+)`)?.[1]);
  const mode = text.match(/mode=(Partial|Final)/)?.[1].toLowerCase();
  return html(
    "div",
    { class: "card", title: text },
    html("b", {}, name),
    mode && faint(` ${mode}`),
    rows && faint(` · ${rows} rows`),
    time && faint(`, ${time}`),
  );
}

/** @type {(explanation: {plan: string, fragments: Fragment[]}) => void} */
export function showPlan({ plan, fragments }) {
  const waiting = [...fragments];
  /** @type {(operator: Operator) => HTMLElement[]} */
  const nodes = ({ text, inputs }) => {
    const fragment = text.includes("Fragment: ") ? waiting.shift() : undefined;
    const below = inputs.flatMap(nodes);
    if (PLUMBING.test(text) && below.length) return below;
    return [
      html(
        "li",
        {},
        fragment ? sourceCard(fragment) : operatorCard(text),
        below.length > 0 && html("ul", {}, ...below),
      ),
    ];
  };
  const roots = parse(plan).flatMap(nodes);
  // Under a policy, the plan is shown as it was written, without the fragments in their places.
  find("div", "plan").replaceChildren(
    html("ul", { class: "tree" }, ...roots, ...waiting.map((own) => html("li", {}, sourceCard(own)))),
  );
}
