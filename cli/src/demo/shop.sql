-- A made-up shop. Its numbers come from arithmetic, so that every demo has the same ones.
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL, country TEXT NOT NULL, joined DATE NOT NULL);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    customer_id INTEGER NOT NULL REFERENCES customers,
    product_id INTEGER NOT NULL,
    quantity INTEGER NOT NULL,
    ordered DATE NOT NULL
);
CREATE INDEX orders_by_customer ON orders (customer_id);

WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 500)
INSERT INTO customers
SELECT i, printf('Customer %03d', i), substr('USDEJPBRINFRUSUS', (i * i / 3 % 8) * 2 + 1, 2),
    date('2024-01-01', '+' || (i * 37 % 365) || ' days')
FROM n;

WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20000)
INSERT INTO orders
SELECT i, i * i % 499 + 1, i * i * 7 % 1009 % 8 + 1, i * 13 % 5 + 1, date('2025-01-01', '+' || (i / 40) || ' days')
FROM n;
