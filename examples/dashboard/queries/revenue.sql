-- Revenue by category
-- @param since date = '2025-01-01'
-- @max_age 30s
SELECT p.category AS name, sum(o.quantity * p.price) AS amount
FROM shop.orders o
JOIN shop.customers c ON c.id = o.customer_id
JOIN lake.products p ON p.id = o.product_id
WHERE o.ordered >= $since
GROUP BY 1 ORDER BY amount DESC
