// Joins the parts of the console.

import { Problem, call, curl, json, query, token } from "./api.js";
import { loadCatalog } from "./catalog.js";
import { showChart } from "./chart.js";
import { count, duration, find, html, tabs } from "./dom.js";
import { editor } from "./editor.js";
import { showGrid } from "./grid.js";
import { PAGES } from "./pages.js";
import { addParameter, parametersJson, showParameters } from "./parameters.js";
import { showPlan } from "./plan.js";
import { parameterNames } from "./syntax.js";

const PAGE_REFRESH_MILLISECONDS = 1000;
const [language, status, dialog] = [find("select", "language"), find("output", "status"), find("dialog", "sign-in")];
const [cancel, account] = [find("button", "cancel"), find("button", "account")];

let running = new AbortController();
let [page, view] = ["query", "grid"];

const body = () =>
  `{"query":${JSON.stringify(editor.text())},"language":"${language.value}","params":${parametersJson()}}`;

/** @type {(text: string, kind?: string) => void} */
function say(text, kind = "") {
  status.textContent = text;
  status.className = kind;
}

/** @type {(error: unknown) => string} */
const reason = (error) => (error instanceof Problem ? error.message : "the server's reply did not arrive whole");

/**
 * Ends the call before it. Closing its connection is what cancels a query.
 * @type {(work: (signal: AbortSignal) => Promise<string>) => Promise<void>}
 */
async function attempt(work) {
  running.abort();
  const own = (running = new AbortController());
  cancel.hidden = false;
  editor.underline();
  say("Running…");
  try {
    say(await work(own.signal));
  } catch (error) {
    if (own !== running) return;
    if (own.signal.aborted) say("Cancelled");
    else say(reason(error), "failed");
    if (error instanceof Problem) editor.underline(error.span);
  }
  cancel.hidden = own === running;
}

function run() {
  if (view === "plan") return explain();
  return attempt(async (signal) => {
    // The rows of an earlier query must not pass for this one's.
    [showGrid, showChart].forEach((show) => show({ columns: [], rows: [], milliseconds: 0 }));
    const result = await query(body(), signal);
    [showGrid, showChart].forEach((show) => show(result));
    if (/\b(create|drop|alter)\b|@output/i.test(editor.text())) refreshCatalog();
    return `${count(result.rows.length, "row")} in ${duration(result.milliseconds)}`;
  });
}

const explain = () =>
  attempt(async (signal) => {
    find("div", "plan").replaceChildren();
    showPlan(await json("v1/explain?analyze=true", { body: body(), signal }));
    return "The plan, as it ran just now";
  });

const download = () =>
  attempt(async (signal) => {
    // Only a query can be explained, so this keeps a write from being made again.
    await call("v1/explain", { body: body(), signal });
    const format = find("select", "format").value;
    const href = URL.createObjectURL(await (await call(`v1/query?format=${format}`, { body: body(), signal })).blob());
    html("a", { href, download: `result.${format.replace("excel-", "")}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    return "Downloaded";
  });

/** @type {(table: string) => void} */
function preview(table) {
  language.value = "sql";
  editor.replace(`SELECT * FROM ${table} LIMIT 100`);
  showView("grid");
  run();
}

function refreshCatalog() {
  loadCatalog(preview).catch((error) => say(reason(error), "failed"));
}

async function refreshPage() {
  const [panel, load] = [find("main", page), PAGES[page]];
  if (!load || document.hidden || dialog.open) return;
  const content = await load().catch((error) => html("p", { class: "failed" }, reason(error)));
  const focused = document.activeElement?.id ?? "";
  if (getSelection()?.isCollapsed) panel.replaceChildren(content);
  document.getElementById(focused)?.focus();
}

function keepDraft() {
  showParameters(parameterNames(editor.text(), language.value));
  sessionStorage.setItem("draft", JSON.stringify([language.value, editor.text()]));
}

/** @type {(text: string) => void} */
function signIn(text) {
  token.set(text);
  location.reload();
}

const showView = tabs(find("nav", "views"), (shown) => {
  view = shown;
  if (view === "plan" && editor.text().trim()) explain();
});
tabs(find("nav", "pages"), (shown) => {
  page = shown;
  refreshPage();
});
setInterval(refreshPage, PAGE_REFRESH_MILLISECONDS);

find("button", "run").onclick = run;
find("button", "download").onclick = download;
find("button", "add-parameter").onclick = () => addParameter("").querySelector("input")?.focus();
// Without HTTPS a page has no clipboard, so the command is shown.
find("button", "curl").onclick = () =>
  navigator.clipboard?.writeText(curl(body())).then(() => say("Copied")) ?? say(curl(body()));
find("button", "theme").onclick = () => {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (style.colorScheme = isDark ? "light" : "dark"));
};
find("textarea", "text").oninput = language.onchange = keepDraft;
cancel.onclick = () => running.abort();
account.onclick = () => (token.get() ? signIn("") : dialog.showModal());
account.textContent = token.get() ? "Sign out" : "Sign in";
dialog.onclose = () => dialog.returnValue && signIn(find("input", "token").value.trim());
addEventListener("unauthenticated", () => dialog.open || dialog.showModal());
addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
  if (key === "Enter" && (ctrlKey || metaKey) && page === "query") run();
  if (key === "Escape") running.abort();
});

document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";
const [draftLanguage, draft] = JSON.parse(sessionStorage.getItem("draft") ?? '["sql", ""]');
language.value = draftLanguage;
editor.replace(draft);
refreshCatalog();
