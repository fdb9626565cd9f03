// Splits a text into the pieces that get a colour.

/** @typedef {{text: string, kind: string, start: number}} Token */

const SQL = `ALL ALTER ANALYZE AND AS ASC BETWEEN BY CASE CAST CREATE CROSS DELETE DESC DESCRIBE DISTINCT DROP ELSE END
  EXCEPT EXISTS EXPLAIN FALSE FROM FULL FUNCTION GROUP HAVING ILIKE IN INNER INSERT INTERSECT INTERVAL INTO IS JOIN LEFT
  LIKE LIMIT MERGE MODEL NOT NULL OFFSET ON OR ORDER OVER PARTITION PIVOT PREDICT REPLACE RIGHT SELECT SET SHOW TABLE
  TABLES THEN TRUE UNION UPDATE USING VALUES VIEW WHEN WHERE WITH`.split(/\s+/);
const COMPREHENSION =
  `False None True and as asc at by count desc else end except exact filter following for group if in
  is lambda let match not only or order partial previous select sliding start try tumbling when where window`.split(
    /\s+/,
  );

// Comments, strings, variables, numbers and words. Anything else stands alone.
const SQL_TOKEN =
  /(--.*|\/\*[^]*?(?:\*\/|$))|('[^']*'?)|([$@][\w.]+)|(\d[\d.]*)|([\p{L}_][\p{L}\d_]*|"[^"]*"?)|\s+|[^]/gu;
const PYTHON_TOKEN = /(#.*)|('(?:\\.|[^'\n])*'?|"(?:\\.|[^"\n])*"?)|(\b\B)|(\d[\d.]*)|([\p{L}_][\p{L}\d_]*)|\s+|[^]/gu;
const KINDS = ["comment", "string", "variable", "number", "word"];

/** @type {(language: string) => string[]} */
export const keywords = (language) => (language === "comprehension" ? COMPREHENSION : SQL);

/** @type {(text: string, language: string) => Token[]} */
export function tokens(text, language) {
  const isPython = language === "comprehension";
  return [...text.matchAll(isPython ? PYTHON_TOKEN : SQL_TOKEN)].map((match) => {
    const kind = KINDS[match.slice(1).findIndex(Boolean)] ?? "";
    const isKeyword = kind === "word" && keywords(language).includes(isPython ? match[0] : match[0].toUpperCase());
    return { text: match[0], kind: isKeyword ? "keyword" : kind, start: match.index };
  });
}

/**
 * In a script, `@name(` is a connection and `@name.mql` another script. A comprehension marks none.
 * @type {(text: string, language: string) => string[]}
 */
export function parameterNames(text, language) {
  const sign = language === "mql" ? "@" : "$";
  const named = tokens(text, language).filter(
    (token) => token.kind === "variable" && token.text[0] === sign && text[token.start + token.text.length] !== "(",
  );
  return [...new Set(named.map((token) => token.text.slice(1)).filter((name) => !name.includes(".")))];
}
