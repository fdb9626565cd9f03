SELECT array_agg({name: author} ORDER BY commits DESC) AS authors
FROM (SELECT author, count(*) AS commits FROM seed.commits GROUP BY author ORDER BY commits DESC LIMIT 2)
