-- The customers with the most orders
-- @param since date = '2025-01-01'
-- @max_age 30s
SELECT c.name || ' (' || c.country || ')' AS name, count(*) AS amount
FROM shop.orders o JOIN shop.customers c ON c.id = o.customer_id
WHERE o.ordered >= $since
GROUP BY 1 ORDER BY amount DESC, name LIMIT 5
