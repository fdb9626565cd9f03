//! The lowered plan and the evaluator agree on random queries, over every source.
//! `WEIR_TEST_SEED` and `WEIR_TEST_ROUNDS` explore further.

use rand::prelude::*;
use serde_json::Value;

use super::ask;
use crate::support::{Project, SOURCES, Server, Shape, number_setting};

const TEXTS: &[&str] = &["''", "'a'", "'A'", "'a '", "'ab'", "'é'", "'%'", "'_b'", "'7'", "'-3'"];
const INTEGERS: &[&str] = &["0", "1", "2", "3", "-1", "-7", "7", "100"];
const DECIMALS: &[&str] = &["0.00", "0.10", "-0.10", "1.00", "2.50", "-7.25"];
/// Sums of these are exact in any order.
const FLOATS: &[&str] = &["0.0", "0.5", "-0.25", "2.0", "1024.0"];
const DATES: &[&str] = &["'1969-12-31'", "'2000-02-29'", "'2025-01-01'"];
const DOCUMENTS: &[&str] = &[
    r#"'{"a": 1, "b": {"a": [2, 3]}}'"#,
    r#"'{"a": "x"}'"#,
    r#"'{"a": 1.0, "c": null}'"#,
    "'[{\"a\": 7}]'",
    "'{}'",
];
const COLUMNS: &str = "id INTEGER PRIMARY KEY, s VARCHAR(8), t VARCHAR(8) NOT NULL, i INTEGER, n BIGINT NOT NULL, \
    d DECIMAL(9,2), e DECIMAL(9,2) NOT NULL, f DOUBLE PRECISION, g DOUBLE PRECISION NOT NULL, day DATE, since DATE NOT NULL, \
    doc VARCHAR(50) NOT NULL";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Integer,
    Decimal,
    Float,
    Date,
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
        self.pick(&[Text, Text, Integer, Integer, Integer, Decimal, Float, Date])
    }

    fn literal(&mut self, kind: Kind) -> &'static str {
        self.pick([TEXTS, INTEGERS, DECIMALS, FLOATS, DATES][kind as usize])
    }

    fn table(&mut self, name: &str) -> String {
        let mut row = |id| {
            let pairs = [Text, Integer, Decimal, Float, Date].map(|kind| {
                format!(
                    "{}, {}",
                    if self.below(6) == 0 { "NULL" } else { self.literal(kind) },
                    self.literal(kind)
                )
            });
            format!("({id}, {}, {})", pairs.join(", "), self.pick(DOCUMENTS))
        };
        let rows: Vec<_> = (0..36).map(&mut row).collect();
        format!("CREATE TABLE {name} ({COLUMNS}); INSERT INTO {name} VALUES {};", rows.join(", "))
    }

    fn field(&mut self, kind: Kind, rows: &[&str], nullable: bool) -> String {
        let names = [["t", "s"], ["n", "i"], ["e", "d"], ["g", "f"], ["since", "day"]][kind as usize];
        format!("{}.{}", self.pick(rows), names[usize::from(nullable)])
    }

    fn column(&mut self, kind: Kind, rows: &[&str]) -> String {
        let nullable = self.below(2) == 0;
        self.field(kind, rows, nullable)
    }

    /// Seldom None, so that most queries have a value.
    fn operand(&mut self, kind: Kind, rows: &[&str], depth: u32) -> String {
        let nullable = self.below(12) == 0;
        let field = self.field(kind, rows, nullable);
        if depth == 0 {
            return field;
        }
        let mut inner = |kind| self.operand(kind, rows, depth - 1);
        let (a, b, text, integer) = (inner(kind), inner(kind), inner(Text), inner(Integer));
        match (self.below(14), kind) {
            (0, _) => format!("({a} if {} else {b})", self.condition(rows, 0)),
            (1, _) => format!("({} or {b})", self.field(kind, rows, true)),
            (2, Integer | Decimal | Float) => format!("({a} {} {b})", self.pick(&["+", "-", "*"])),
            (3, Integer) => {
                format!("({a} {} {})", self.pick(&["//", "%"]), self.pick(&["2", "-3", "4", "7"]))
            }
            (4, Integer) => {
                format!("(try {a} {} {} except -1)", self.pick(&["//", "%", "+"]), self.column(Integer, rows))
            }
            (5, Integer) => format!("len({text})"),
            (6, Integer) => format!("(try int({text}) except {b})"),
            (7, Integer) => format!("round({})", self.field(Decimal, rows, false)),
            (8, Integer) => {
                format!("{}.{}", self.field(Date, rows, false), self.pick(&["year", "month", "weekday()"]))
            }
            (9, Integer) => format!("{text}.find({})", self.literal(Text)),
            (10, Integer | Decimal | Float) => format!("{}({a})", self.pick(&["abs", "-"])),
            (3, Float) => format!("({integer} / {})", self.pick(&["2", "-4"])),
            (4, Float) => format!("(try {a} / {} except 0.0)", self.field(Float, rows, true)),
            (3, Decimal) => format!("({a} * {integer})"),
            (2, Text) => format!("({a} + {b})"),
            (3, Text) => {
                format!("{a}{}", self.pick(&[".upper()", ".lower()", ".strip()", "[1:]", "[:1]", "[::-1]"]))
            }
            (4, Text) => format!("f'{{{}}}!'", self.column(Integer, rows)),
            _ => field,
        }
    }

    fn value(&mut self, rows: &[&str]) -> String {
        let (kind, row) = (self.kind(), self.pick(rows));
        match self.below(10) {
            0 => self.condition(rows, 1),
            1 => format!("(try {row}.doc['a'] except None)"),
            2 => format!("({row}.doc {} 'a')", self.pick(&["./", ".//"])),
            3..6 => self.column(kind, rows),
            _ => self.operand(kind, rows, 2),
        }
    }

    fn condition(&mut self, rows: &[&str], depth: u32) -> String {
        if depth > 0 && self.below(2) == 0 {
            let (left, right) = (self.condition(rows, depth - 1), self.condition(rows, depth - 1));
            return format!(
                "({}({left} {} {right}))",
                self.pick(&["", "", "not "]),
                self.pick(&["and", "or"])
            );
        }
        let (kind, not) = (self.kind(), self.pick(&["", "", "not "]));
        let (column, operand) = (self.column(kind, rows), self.operand(kind, rows, depth));
        let (equal, order) = (self.pick(&["==", "!="]), self.pick(&["<", "<=", ">", ">="]));
        match self.below(11) {
            0 => format!("({column} is {not}None)"),
            1 => format!(
                "({column} {not}in [{}{}])",
                [(); 3].map(|()| self.literal(kind)).join(", "),
                self.pick(&["", ", None"])
            ),
            2 => format!("({not}bool({column}))"),
            3 => format!("({column} {equal} {})", self.column(kind, rows)),
            4 => format!("({not}{column} {equal} {})", self.literal(kind)),
            5 => format!("({column} is not None and {column} {order} {operand})"),
            6 => format!("({} {not}in {})", self.literal(Text), self.operand(Text, rows, 0)),
            7 => format!(
                "{}.{}({})",
                self.operand(Text, rows, 0),
                self.pick(&["startswith", "endswith"]),
                self.literal(Text)
            ),
            8 => format!("({} {order} {})", self.operand(Integer, rows, depth), self.literal(Decimal)),
            _ => format!("({operand} {order} {})", self.literal(kind)),
        }
    }

    fn equality(&mut self, left: &str, right: &str) -> String {
        let kind = self.kind();
        match self.below(8) {
            0 => format!("{} == {}", self.operand(kind, &[left], 1), self.column(kind, &[right])),
            1 => format!("(try {left}.doc['a'] except 0) == {}", self.column(Integer, &[right])),
            _ => format!("{} == {}", self.column(kind, &[left]), self.column(kind, &[right])),
        }
    }

    /// Something of the items `z` that `clauses` give.
    fn summary(&mut self, clauses: &str) -> String {
        let (kind, number) = (self.kind(), self.pick(&[Integer, Decimal, Float]));
        let clauses = if self.below(3) == 0 {
            format!("{clauses} if {}", self.condition(&["z"], 0))
        } else {
            clauses.into()
        };
        match self.below(10) {
            0 => format!("len([z {clauses}])"),
            1 => format!("len({{{} {clauses}}})", self.column(kind, &["z"])),
            2 => format!(
                "(try {}({} {clauses}) except None)",
                self.pick(&["min", "max"]),
                self.column(kind, &["z"])
            ),
            3 => format!("{}({} {clauses})", self.pick(&["any", "all"]), self.condition(&["z"], 0)),
            4 => format!("sorted({} {clauses})", self.column(kind, &["z"])),
            5 => format!("({} in [{} {clauses}])", self.literal(kind), self.column(kind, &["z"])),
            6 => format!("(try sum((z.doc ./ 'a')[0] {clauses}) except 'bad')"),
            7 => format!("sum({} {clauses})", self.column(number, &["z"])),
            _ => format!("sum({} {clauses})", self.operand(number, &["z"], 1)),
        }
    }

    /// Its order is total, so that the results can be compared as they are.
    fn query(&mut self) -> String {
        let (first, second, filter) = (self.value(&["x"]), self.value(&["x"]), self.condition(&["x"], 2));
        let (rows, direction) = (format!("for x in one where {filter}"), self.pick(&["", " desc"]));
        let (kind, slice) = (self.kind(), self.pick(&["", "", "[:4]", "[2:7]"]));
        let (key, join) = (self.column(kind, &["x"]), self.equality("x", "y"));
        match self.below(11) {
            0 => format!(
                "[select ({first} as a, {second} as b) {rows} order by {key}{direction}, x.id]{slice}"
            ),
            1 => {
                let (both, test) = (self.value(&["x", "y"]), self.condition(&["x", "y"], 1));
                format!(
                    "[select ({both} as a, y.id) {rows} for y in two where {join} and {test} order by x.id, y.id]{slice}"
                )
            }
            2 => {
                let (inner, test) = (self.value(&["y"]), self.condition(&["x", "y"], 0));
                format!(
                    "[select (x.id, ({inner} if y else None) as a) {rows} order by x.id for y in outer([y for y in two where {join} and {test} order by y.id])]"
                )
            }
            3 | 4 => {
                let (key, having) = (self.operand(kind, &["x"], 1), self.pick(&["", "where len(x) > 1"]));
                let [a, b] = [(); 2].map(|()| self.summary("for z in x"));
                format!(
                    "[select (k, j, {a} as a, {b} as b) {rows} group by {key} as k, x.i as j {having} order by k{direction}, j]{slice}"
                )
            }
            5 | 6 => {
                let join = self.equality("x", "z");
                format!(
                    "[select (x.id, {} as a) {rows} order by x.id]",
                    self.summary(&format!("for z in two if {join}"))
                )
            }
            7 => format!(
                "[{}, [select (i, {first} as a) {rows} order by {key}{direction}, x.id count i where i % 3 == 0]]",
                self.summary("for z in two")
            ),
            8 => {
                let (kind, only, size) =
                    (self.pick(&["sliding", "tumbling"]), self.pick(&["", "only"]), self.below(5));
                let summary = self.summary("for z in w");
                format!(
                    "[select (a.id, p.id if p else None, b.t, q.n if q else None, e, {summary} as s) for {kind} window w in \
                     [x {rows} order by {key}, x.id] start a at s previous p when True {only} end b at e following q when e - s == {size}]"
                )
            }
            9 => format!("[select (x.id, v) {rows} order by x.id match {{'a': as v where v != 7}} in x.doc]"),
            _ => {
                let not = self.pick(&["", "not"]);
                format!(
                    "{{x.t: {first} {rows} where {key} {not} in [{} for y in two if y.id < 6] order by x.id}}",
                    self.column(kind, &["y"])
                )
            }
        }
    }
}

/// Numbers are compared by value: a typed column holds 0 among floats as 0.0.
fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => {
            a.as_f64().zip(b.as_f64()).is_some_and(|(a, b)| (a - b).abs() <= 1e-12 * a.abs())
        }
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| same(a, b)))
        }
        _ => a == b,
    }
}

#[tokio::test]
async fn the_plan_agrees_with_the_evaluator() {
    let mut generator = Generator(StdRng::seed_from_u64(number_setting("WEIR_TEST_SEED", 1)));
    let project = Project::with_databases(&(generator.table("one") + &generator.table("two"))).await;
    let servers = Shape::BOTH.map(|shape| Server::with(&project, shape, &[]));
    let rounds = number_setting("WEIR_TEST_ROUNDS", 150);
    let (mut differences, mut with_values, mut raised, mut silent) = (Vec::new(), 0, 0, Vec::new());
    for round in 0..rounds as usize {
        let query = generator.query();
        // Inside a lambda, all of it is the evaluator's.
        let expected =
            ask(&servers[0], &format!("(lambda one, two: {query})(pg.one, pg.two)"), Value::Null).await;
        for source in [SOURCES[round % 3], SOURCES[3]] {
            let query = query
                .replace(" in one", &format!(" in {source}.one"))
                .replace(" in two", &format!(" in {source}.two"));
            match (ask(&servers[round % 2], &query, Value::Null).await, &expected) {
                (Ok(found), Ok(expected)) if same(&found, expected) => with_values += 1,
                // A row that another condition rules out need not raise.
                (found, Err(error))
                    if error.status == 422
                        && found
                            .as_ref()
                            .err()
                            .is_none_or(|own| own.body["code"].as_str().unwrap().ends_with("Error")) =>
                {
                    raised += 1;
                    silent.extend(found.is_ok().then(|| format!("{query}\n{error}")));
                }
                (found, _) => {
                    let text = |outcome: &Result<Value, crate::support::Problem>| {
                        outcome.as_ref().map_or_else(ToString::to_string, Value::to_string)
                    };
                    differences.push(format!(
                        "{query}\n   found {}\nexpected {}",
                        text(&found),
                        text(&expected)
                    ));
                }
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
    assert!(
        with_values > rounds && silent.len() * 2 <= raised,
        "{with_values} had values; of {raised} that should raise, these did not:\n{}",
        silent.join("\n")
    );
}
