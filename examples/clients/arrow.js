// Sums a column as its batches arrive. Start `weir demo`, then run `node arrow.js [http://HOST:PORT]`.

import { RecordBatchReader } from "apache-arrow";

const reply = await fetch(`${process.argv[2] ?? "http://127.0.0.1:8080"}/v1/query?format=arrow`, {
  method: "POST",
  headers: { "content-type": "application/sql" },
  body: "SELECT upper(c.country) AS country, o.quantity FROM shop.orders o JOIN shop.customers c ON c.id = o.customer_id",
});
if (!reply.ok) throw new Error(await reply.text());

/** @type {Record<string, bigint>} */
const totals = {};
for await (const batch of await RecordBatchReader.from(reply)) {
  for (const { country, quantity } of batch) totals[country] = (totals[country] ?? 0n) + quantity;
}
for (const country of Object.keys(totals).sort()) console.log(`${country} ${totals[country]}`);
