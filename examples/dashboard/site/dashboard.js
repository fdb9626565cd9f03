// Fills each table from the endpoint of its name.

const headers = { authorization: `Bearer ${new URLSearchParams(location.hash.slice(1)).get("token")}` };
const since = /** @type {HTMLInputElement} */ (document.querySelector("input"));

/** @param {HTMLTableElement} table */
async function fill(table) {
  const reply = await fetch(`http://localhost:8080/v1/endpoints/${table.id}?since=${since.value}`, { headers });
  /** @type {{data?: {name: string, amount: number}[], detail?: string}} */
  const { data = [], detail = "" } = await reply.json();
  table.replaceChildren(detail);
  for (const { name, amount } of data) {
    const row = table.insertRow();
    row.insertCell().append(name);
    row.insertCell().append(Object.assign(document.createElement("meter"), { value: amount / data[0].amount }));
    row.insertCell().append(amount.toLocaleString("en"));
  }
}

since.onchange = () => document.querySelectorAll("table").forEach(fill);
document.querySelectorAll("table").forEach(fill);
