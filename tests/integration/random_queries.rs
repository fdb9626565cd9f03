//! Random queries over awkward data give the same rows from every source, with pushdown on and off.
//! `WEIR_TEST_SEED` and `WEIR_TEST_ROUNDS` explore further.

use rand::prelude::*;
use serde_json::Value;

use crate::support::{Project, SOURCES, Server, Shape, number_setting};

const TEXTS: &[&str] = &[
    "''", "' '", "'a'", "'A'", "'a '", "'ab'", "'aB'", "'b'", "'Z'", "'é'", "'e'", "'ß'", "'ss'", "'🙂'",
    "'\\'", "'a\\'''", "'it''s'", "'\"'", "'%'", "'_'", "'a%'", "'*'", "'1'", "'01'", "'1.0'", "'-'",
];
const PATTERNS: &[&str] =
    &["'a%'", "'%a'", "'_'", "'%'", "'a_'", "'%\\%'", "'%\\\\%'", "'%''%'", "'A%'", "'% '", "'*%'", "'e%'"];
const INTEGERS: &[&str] = &["0", "1", "2", "3", "-1", "-7", "7", "100", "-2147483648", "2147483647"];
const DECIMALS: &[&str] = &["0.00", "0.10", "-0.10", "1.00", "2.50", "-7.25", "99999.99"];
const DOUBLES: &[&str] = &["0.0", "0.5", "-0.25", "2.0", "1024.0"];
const DATES: &[&str] = &["'1969-12-31'", "'2000-02-29'", "'2024-12-31'", "'2025-01-01'"];
const MOMENTS: &[&str] =
    &["'1969-12-31 23:59:59.5'", "'2025-01-01 00:00:00'", "'2025-01-01 00:00:00.000001'"];
const COLUMNS: &str = "id INTEGER PRIMARY KEY, s VARCHAR(8), t VARCHAR(8), i INTEGER, n BIGINT, d DECIMAL(9,2), \
    f DOUBLE PRECISION, day DATE, moment TIMESTAMP(6)";

#[derive(Clone, Copy)]
enum Kind {
    Text,
    Integer,
    Decimal,
    Double,
    Date,
    Moment,
}

use Kind::*;

struct Generator(StdRng);

impl Generator {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.0).unwrap()
    }

    fn below(&mut self, bound: u32) -> u32 {
        self.0.random_range(0..bound)
    }

    fn kind(&mut self) -> Kind {
        self.pick(&[Text, Text, Text, Integer, Integer, Decimal, Double, Date, Moment])
    }

    fn literal(&mut self, kind: Kind) -> &'static str {
        self.pick([TEXTS, INTEGERS, DECIMALS, DOUBLES, DATES, MOMENTS][kind as usize])
    }

    fn table(&mut self, name: &str, rows: usize) -> String {
        let mut row = |id| {
            let kinds = [Text, Text, Integer, Integer, Decimal, Double, Date, Moment];
            format!(
                "({id}, {})",
                kinds.map(|kind| if self.below(6) == 0 { "NULL" } else { self.literal(kind) }).join(", ")
            )
        };
        let rows: Vec<_> = (0..rows).map(&mut row).collect();
        format!("CREATE TABLE {name} ({COLUMNS}); INSERT INTO {name} VALUES {};", rows.join(", "))
    }

    fn column(&mut self, kind: Kind, tables: &[&str]) -> String {
        let names: [&[&str]; 6] = [&["s", "t"], &["i", "n"], &["d"], &["f"], &["day"], &["moment"]];
        format!("{}.{}", self.pick(tables), self.pick(names[kind as usize]))
    }

    fn value(&mut self, kind: Kind, tables: &[&str]) -> String {
        let (column, other) = (self.column(kind, tables), self.column(kind, tables));
        match (self.below(12), kind) {
            (0, _) => format!("coalesce({column}, {other})"),
            (1, _) => format!("CASE WHEN {} THEN {column} ELSE {other} END", self.condition(tables, 0)),
            (2, Text | Integer | Decimal) => format!("coalesce({column}, {})", self.literal(kind)),
            (3, Integer | Decimal) => format!("({column} {} {other})", self.pick(&["+", "-"])),
            (4, Integer | Decimal) => format!("({column} * {})", self.pick(&["2", "-3"])),
            (5, Integer) => format!("({column} {} {})", self.pick(&["/", "%"]), self.pick(&["2", "-3"])),
            (6, Integer) => format!("length({})", self.column(Text, tables)),
            (3, Text) => format!("upper({column})"),
            _ => column,
        }
    }

    fn condition(&mut self, tables: &[&str], depth: u32) -> String {
        let kind = self.kind();
        if depth > 0 && self.below(2) == 0 {
            let (left, right) = (self.condition(tables, depth - 1), self.condition(tables, depth - 1));
            return format!("{}({left} {} {right})", self.pick(&["", "", "NOT "]), self.pick(&["AND", "OR"]));
        }
        let (value, not) = (self.value(kind, tables), self.pick(&["", "", "NOT "]));
        let compare =
            self.pick(&["=", "=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"]);
        match self.below(9) {
            0 => format!("{value} IS {not}NULL"),
            1 => format!(
                "{value} {not}IN ({}{})",
                [(); 4].map(|()| self.literal(kind)).join(", "),
                self.pick(&["", "", ", NULL"])
            ),
            2 => format!("{value} {not}BETWEEN {} AND {}", self.literal(kind), self.literal(kind)),
            3 => format!(
                "{} {not}{} {}",
                self.value(Text, tables),
                self.pick(&["LIKE", "LIKE", "ILIKE"]),
                self.pick(PATTERNS)
            ),
            4 => format!("({value} {compare} {})", self.value(kind, tables)),
            5 => format!("({} {compare} {})", self.value(Integer, tables), self.literal(Decimal)),
            _ => format!("({value} {compare} {})", self.literal(kind)),
        }
    }

    fn source(&mut self, table: &str) -> String {
        match self.below(8) {
            0 => format!("(SELECT * FROM db.{table} z WHERE {})", self.condition(&["z"], 1)),
            1 => format!("(SELECT * FROM db.{table} ORDER BY s, id LIMIT 15)"),
            2 => {
                format!("(SELECT id, coalesce(s, 'a') AS s, t, 7 AS i, n, d, f, day, moment FROM db.{table})")
            }
            _ => format!("db.{table}"),
        }
    }

    fn equality(&mut self, left: &str, right: &str) -> String {
        let kind = self.kind();
        format!("{} = {}", self.column(kind, &[left]), self.column(kind, &[right]))
    }

    fn query(&mut self) -> String {
        let (mut from, mut tables) = (format!("{} x", self.source("one")), vec!["x"]);
        for alias in &["y", "w"][..self.pick(&[0, 0, 1, 1, 1, 2])] {
            let join = self.pick(&["JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]);
            let earlier = self.pick(&tables);
            from += &format!(" {join} {} {alias} ON {}", self.source("two"), self.equality(earlier, alias));
            tables.push(alias);
            if self.below(3) == 0 {
                from += &format!(" AND {}", self.condition(&tables, 1));
            }
        }
        let (not, kind) = (self.pick(&["", "NOT "]), self.kind());
        from += &match self.below(8) {
            0 => String::new(),
            1 => format!(
                " WHERE {not}EXISTS (SELECT 1 FROM db.two q WHERE {} AND {})",
                self.equality("x", "q"),
                self.condition(&["q"], 1)
            ),
            2 => format!(
                " WHERE {} {not}IN (SELECT {} FROM db.two q WHERE id < 5)",
                self.column(kind, &["x"]),
                self.column(kind, &["q"])
            ),
            _ => format!(" WHERE {}", self.condition(&tables, 2)),
        };
        let [first, second] = [self.kind(), self.kind()].map(|kind| self.value(kind, &tables));
        let number = self.pick(&[Integer, Decimal, Double]);
        let number = self.value(number, &tables);
        let aggregate = match self.below(4) {
            0 => format!("{}({second})", self.pick(&["min", "max", "count"])),
            1 => format!("count(DISTINCT {second})"),
            _ => format!("{}({}{number})", self.pick(&["sum", "avg"]), self.pick(&["", "", "DISTINCT "])),
        };
        let query = match self.below(5) {
            0 => format!(
                "SELECT {first} AS a, {aggregate} AS b FROM {from} GROUP BY 1{}",
                self.pick(&["", " HAVING count(*) > 1"])
            ),
            1 => format!("SELECT count(*) AS a, {aggregate} AS b FROM {from}"),
            2 => format!("SELECT DISTINCT {first} AS a, {second} AS b FROM {from}"),
            _ => format!("SELECT {first} AS a, {second} AS b FROM {from}"),
        };
        self.ordered(&query)
    }

    /// A large table with small ones, in the shapes that are planned by cost.
    fn star(&mut self) -> String {
        let (mut from, mut tables) = ("db.many x".to_owned(), vec!["x"]);
        for alias in &["y", "w", "v"][..self.pick(&[1, 1, 2, 2, 3])] {
            let join = self.pick(&["JOIN", "JOIN", "JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN"]);
            let (rows, earlier) =
                (self.pick(&[0, 2, 3, 3, 5, 5, 9, 9]), self.pick(&["x", tables[tables.len() - 1]]));
            let on = self.equality(earlier, alias);
            from += &format!(" {join} (SELECT * FROM db.two WHERE id < {rows}) {alias} ON {on}");
            tables.push(alias);
            from += &match self.below(8) {
                0 => format!(" AND {}", self.condition(&tables, 1)),
                1 => format!(" AND {}", self.equality("x", alias)),
                _ => String::new(),
            };
        }
        let (not, outer, kind) = (self.pick(&["", "NOT "]), self.pick(&tables), self.kind());
        from += &match self.below(8) {
            0 => format!(
                " WHERE {not}EXISTS (SELECT 1 FROM db.many q WHERE {} AND id < 30)",
                self.equality(outer, "q")
            ),
            1 => format!(
                " WHERE {} {not}IN (SELECT {} FROM db.two q WHERE id < 5)",
                self.column(kind, &[outer]),
                self.column(kind, &["q"])
            ),
            2 => {
                format!(" WHERE x.id >= (SELECT count(*) FROM db.many q WHERE {})", self.equality(outer, "q"))
            }
            3 => format!(" WHERE {}", self.condition(&tables, 1)),
            _ => String::new(),
        };
        let (key, number) = (self.column(kind, &tables[1..]), self.pick(&["x.i", "x.n", "x.d"]));
        let aggregate = match self.below(4) {
            0 => "count(*)".into(),
            _ => format!("{}({number})", self.pick(&["sum", "avg", "min", "max", "count"])),
        };
        let query = match self.below(6) {
            0 | 1 => format!("SELECT {key} AS a, {aggregate} AS b FROM {from} GROUP BY 1"),
            2 => format!("SELECT count(*) AS a, {aggregate} AS b FROM {from}"),
            3 => format!("SELECT {key} AS a, x.id AS b FROM {from}"),
            _ => format!("SELECT {} AS a, x.id AS b FROM {from}", self.column(kind, &["x"])),
        };
        self.ordered(&query)
    }

    /// Puts each table in a source of its own choice.
    fn scattered(&mut self, query: &str) -> String {
        let mut pieces = query.split("db.");
        let start = pieces.next().unwrap().to_owned();
        pieces.fold(start, |text, piece| format!("{text}{}.{piece}", self.pick(&SOURCES)))
    }

    fn ordered(&mut self, query: &str) -> String {
        let order = self.pick(&["", " DESC", " NULLS FIRST", " DESC NULLS LAST"]);
        format!("{query} ORDER BY a{order}, b{}", self.pick(&["", " LIMIT 3", " LIMIT 5 OFFSET 2"]))
    }
}

#[tokio::test]
async fn pushdown_changes_no_answer() {
    let mut generator = Generator(StdRng::seed_from_u64(number_setting("WEIR_TEST_SEED", 1)));
    let project = Project::with_databases(&(generator.table("one", 40) + &generator.table("two", 40))).await;
    let reference = Server::with(&project, Shape::One, &[("WEIR_PLANNER__PUSHDOWN", "false")]);
    let pushing = Server::with(&project, Shape::Split, &[]);
    let (mut differences, mut with_rows) = (Vec::new(), 0);
    let rounds = number_setting("WEIR_TEST_ROUNDS", 150);
    for _ in 0..rounds {
        let query = generator.query();
        let expected = reference
            .data(&query.replace("db.", "pg."))
            .await
            .unwrap_or_else(|problem| panic!("{problem}\n{query}"));
        with_rows += u64::from(expected != Value::Array(Vec::new()));
        for source in SOURCES {
            let query = query.replace("db.", &format!("{source}."));
            match pushing.data(&query).await {
                Ok(found) if found == expected => {}
                Ok(found) => differences.push(format!("{query}\n   found {found}\nexpected {expected}")),
                Err(problem) => differences.push(format!("{query}\n{problem}")),
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
    assert!(with_rows > rounds / 2, "only {with_rows} queries found any rows");
}

#[tokio::test]
async fn planning_by_cost_changes_no_answer() {
    let mut generator = Generator(StdRng::seed_from_u64(number_setting("WEIR_TEST_SEED", 1)));
    let tables = [("one", 40), ("two", 40), ("many", 800)].map(|(name, rows)| generator.table(name, rows));
    let project = Project::with_databases(&tables.concat()).await;
    project.databases[0].run("CREATE INDEX ON many (s); ANALYZE").await;
    project.databases[1]
        .run("CREATE INDEX s ON many (s); CREATE INDEX i ON many (i); ANALYZE TABLE one, two, many")
        .await;
    let reference = Server::with(&project, Shape::One, &[("WEIR_PLANNER__PUSHDOWN", "false")]);
    let servers = Shape::BOTH.map(|shape| Server::with(&project, shape, &[]));
    let (mut differences, mut plans) = (Vec::new(), String::new());
    for round in 0..number_setting("WEIR_TEST_ROUNDS", 200) as usize {
        let query = if round % 4 == 0 { generator.query() } else { generator.star() };
        let expected = reference
            .data(&query.replace("db.", "pg."))
            .await
            .unwrap_or_else(|problem| panic!("{problem}\n{query}"));
        let (server, query) = (&servers[usize::from(round % 3 == 0)], generator.scattered(&query));
        // The query is then planned with what this run saw.
        plans += &server.data(&format!("EXPLAIN ANALYZE {query}")).await.unwrap_or_default().to_string();
        match server.data(&query).await {
            Ok(found) if found == expected => {}
            Ok(found) => differences.push(format!("{query}\n   found {found}\nexpected {expected}")),
            Err(problem) => differences.push(format!("{query}\n{problem}")),
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
    for sign in ["keys=2", "statements=0", "KeepKeys", "HotScan", "__partial", " LIMIT "] {
        assert!(plans.contains(sign), "no plan had {sign}");
    }
}
