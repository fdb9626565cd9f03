// The tree of connections, tables and columns.

import { json } from "./api.js";
import { faint, find, html } from "./dom.js";
import { editor } from "./editor.js";
import { keywords } from "./syntax.js";

/** @typedef {{schema: string, name: string, kind: string, columns?: import("./api.js").Column[]}} Table */
/** @typedef {{name: string, kind: string, tables: Table[], error?: {detail: string}}} Connection */

const MAX_SHOWN_TABLES = 500;
const USUAL_SCHEMAS = ["main", "root"];
const [tree, search] = [find("div", "catalog"), find("input", "search")];

/** @type {Connection[]} */
let connections = [];
/** @type {(table: string) => void} */
let preview = () => {};

/** @type {(name: string) => string} */
const quoted = (name) =>
  /^[a-z_]\w*$/i.test(name) && !keywords("sql").includes(name.toUpperCase()) ? name : `"${name.replaceAll('"', '""')}"`;

/** @type {(table: Table) => string[]} */
const parts = ({ schema, name }) => (USUAL_SCHEMAS.includes(schema) ? [name] : [schema, name]);

/** @type {(connection: Connection, table: Table) => string} */
const path = (connection, table) => [connection.name, ...parts(table)].map(quoted).join(".");

/** @type {(connection: Connection, table: Table) => HTMLElement} */
function tableNode(connection, table) {
  const column = (/** @type {import("./api.js").Column} */ { name, type }) =>
    html("button", { click: () => editor.insert(quoted(name)) }, name, faint(type));
  const summary = html("summary", {}, parts(table).join("."), table.kind === "view" && faint("view"));
  const first = html(
    "button",
    { class: "keyword", click: () => preview(path(connection, table)) },
    "Show its first rows",
  );
  return html("details", {}, summary, first, ...(table.columns ?? []).map(column));
}

function draw() {
  const node = (/** @type {Connection} */ connection) => {
    const tables = connection.tables.filter((table) =>
      path(connection, table).toLowerCase().includes(search.value.toLowerCase()),
    );
    return html(
      "details",
      { open: "" },
      html("summary", {}, html("b", {}, connection.name), faint(connection.kind)),
      connection.error && html("div", { class: "failed" }, connection.error.detail),
      ...tables.slice(0, MAX_SHOWN_TABLES).map((table) => tableNode(connection, table)),
      tables.length > MAX_SHOWN_TABLES && faint("Search to see the others"),
    );
  };
  tree.replaceChildren(...connections.map(node));
}

/**
 * The names come first, since a file's columns are known only once it has been read.
 * @type {(previewed: (table: string) => void) => Promise<void>}
 */
export async function loadCatalog(previewed) {
  preview = previewed;
  for (const options of connections.length ? ["?columns=true"] : ["", "?columns=true"]) {
    const found = (await json(`v1/catalog${options}`)).connections;
    if (JSON.stringify(found) === JSON.stringify(connections)) continue;
    connections = found;
    const tables = connections.flatMap((connection) => connection.tables.map((table) => path(connection, table)));
    const columns = connections.flatMap(({ tables }) => tables.flatMap((table) => table.columns ?? []));
    editor.knows([...new Set([...tables, ...columns.map(({ name }) => quoted(name))])]);
    draw();
  }
}

search.oninput = draw;
