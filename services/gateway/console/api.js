// Calls the gateway that served the page.

/** @typedef {{line: number, column: number}} Span */
/** @typedef {{name: string, type: string}} Column */
/** @typedef {{columns: Column[], rows: unknown[][], milliseconds: number}} Result */

// A tab would stall on more.
const MAX_RESULT_BYTES = 128 << 20;

export class Problem extends Error {
  /** @param {{detail: string, hint?: string, span?: Span}} problem */
  constructor({ detail, hint, span }) {
    super(hint ? `${detail}; ${hint}` : detail);
    this.span = span;
  }
}

export const token = {
  get: () => sessionStorage.getItem("token") ?? "",
  /** @type {(text: string) => void} */
  set: (text) => sessionStorage.setItem("token", text),
};

/** @type {(path: string, options?: RequestInit) => Promise<Response>} */
export async function call(path, options = {}) {
  const headers = {
    "content-type": "application/json",
    ...(token.get() && { authorization: `Bearer ${token.get()}` }),
  };
  const reply = await fetch(path, { method: options.body ? "POST" : "GET", headers, ...options });
  if (reply.status === 401) dispatchEvent(new Event("unauthenticated"));
  if (!reply.ok) throw new Problem(await reply.json().catch(() => ({ detail: `the server answered ${reply.status}` })));
  return reply;
}

/** @type {(path: string, options?: RequestInit) => Promise<any>} */
export const json = async (path, options) => (await call(path, options)).json();

/** @type {(value: unknown) => value is Record<string, unknown>} */
const isRecord = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/**
 * A comprehension's value need not be a list of objects.
 * @type {(columns: Column[], data: unknown) => Pick<Result, "columns" | "rows">}
 */
function asTable(columns, data) {
  /** @type {(...names: string[]) => Column[]} */
  const named = (...names) => names.map((name) => ({ name, type: "" }));
  if (isRecord(data)) return { columns: named("key", "value"), rows: Object.entries(data) };
  const items = Array.isArray(data) ? data : [data];
  if (items.every((item) => isRecord(item) && columns.every(({ name }) => Object.hasOwn(item, name)))) {
    return { columns, rows: items.map((item) => columns.map(({ name }) => item[name])) };
  }
  if (columns.length > 1 && items.every(Array.isArray)) return { columns, rows: items };
  return { columns: columns.length === 1 ? columns : named("value"), rows: items.map((item) => [item]) };
}

/** @type {(body: string, signal: AbortSignal) => Promise<Result>} */
export async function query(body, signal) {
  const started = performance.now();
  const reader = (await call("v1/query", { body, signal })).body?.getReader();
  const chunks = [];
  for (let bytes = 0, next; (next = await reader?.read()) && !next.done;) {
    chunks.push(next.value);
    bytes += next.value.length;
    if (bytes > MAX_RESULT_BYTES) {
      await reader?.cancel();
      throw new Problem({ detail: "the result is too large to show", hint: "add a limit, or download it" });
    }
  }
  const { columns, data } = JSON.parse(await new Blob(chunks).text());
  return { ...asTable(columns, data), milliseconds: performance.now() - started };
}

/**
 * The token stays out of it, since a command gets pasted into chats.
 * @type {(body: string) => string}
 */
export function curl(body) {
  /** @type {(text: string) => string} */
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const signed = token.get() && ' -H "authorization: Bearer $WEIR_TOKEN"';
  const url = new URL("v1/query", location.href).href;
  return `curl ${quoted(url)} -H 'content-type: application/json'${signed} -d ${quoted(body)}`;
}
