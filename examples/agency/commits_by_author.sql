SELECT repository,
{{#authors}}
    count(*) FILTER (WHERE author = '{{name}}') AS "{{name}}"{{^-last}},{{/-last}}
{{/authors}}
FROM seed.commits GROUP BY repository ORDER BY repository
