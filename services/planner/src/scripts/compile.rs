//! A script's fragments to one logical plan.
//!
//! In Weir's SQL, a fragment is a table of the plan. In a source's, it runs first, and its rows become part of the text.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::catalog::empty::EmptyTable;
use datafusion::catalog::view::ViewTable;
use datafusion::common::{ScalarValue, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::Statement;
use futures::future::{BoxFuture, try_join_all};
use weir_core::connectors::{self, Connection, Dialect};
use weir_core::names::{HOME_CONNECTION, TableName};
use weir_core::{Code, Params, Result, types};
use weir_engine::table_references;
use weir_mql::{Fragment, Item, Kind, Position, Token, line_and_column};

use super::Source;
use super::destination::{Destination, concatenated};
use super::files::matching;
use super::native::{NativeTable, list_sql};
use crate::access::ANY_NAME;
use crate::session::Session;
use crate::sql::{Given, Parameters};
use crate::tables::{Address, name_parts};

/// Of rows that go into a source's SQL.
const MAX_INLINE_BYTES: usize = 64 << 20;

struct Compiler<'a> {
    session: &'a Arc<Session>,
    source: &'a Arc<Source>,
    params: &'a Params,
    /// The files that led here.
    chain: Vec<String>,
    connections: Vec<Connection>,
    /// The script's own output, while it is missing or empty, and whether it exists.
    unbuilt: Option<(Destination, bool)>,
}

/// What stands in a fragment's text in the place of an item.
enum Filling {
    Text(&'static str),
    Rows(LogicalPlan),
}

impl Session {
    pub(super) fn compile_script<'a>(
        self: &'a Arc<Self>,
        source: &'a Arc<Source>,
        params: &'a Params,
        chain: &'a [String],
    ) -> BoxFuture<'a, Result<LogicalPlan>> {
        Box::pin(async move {
            let mut unbuilt = None;
            if let Some(own) =
                self.destination(source).await?.filter(|own| own.has_watermark(&source.script.body, source))
            {
                unbuilt = match self.read_output(&own).await? {
                    None => Some((own, false)),
                    Some(rows) => {
                        let first = self
                            .run(LogicalPlanBuilder::from(rows).limit(0, Some(1))?.build()?)
                            .await?
                            .collect()
                            .await?;
                        first.iter().all(|batch| batch.num_rows() == 0).then_some((own, true))
                    }
                };
            }
            let chain = chain.iter().chain(&source.file).cloned().collect();
            Compiler { session: self, source, params, chain, connections: self.connections().await?, unbuilt }
                .fragment(&source.script.body)
                .await
        })
    }
}

impl Compiler<'_> {
    fn fragment<'a>(&'a self, fragment: &'a Fragment) -> BoxFuture<'a, Result<LogicalPlan>> {
        Box::pin(async move {
            let fillings = self.fillings(fragment).await?;
            if let (1, Some(Filling::Rows(plan))) = (
                fragment.items.iter().filter(|item| !item.place().is_blank()).count(),
                fillings.values().next(),
            ) {
                return Ok(plan.clone());
            }
            let connections = matching(&fragment.connection, &self.connections);
            let dialects = || connections.iter().map(|connection| Dialect::of_kind(&connection.kind));
            let mut inlined = HashMap::new();
            if dialects().any(|dialect| dialect != Dialect::Weir) {
                if dialects().any(|dialect| Some(dialect) != dialects().next()) {
                    return Err(self.source.blame(fragment.offset)(
                        Code::InvalidQuery
                            .error(format!("the connections {} are of different kinds", fragment.connection)),
                    ));
                }
                let plans = fillings.iter().filter_map(|(index, filling)| {
                    if let Filling::Rows(plan) = filling { Some((*index, plan.clone())) } else { None }
                });
                let run = async |(index, plan): (usize, LogicalPlan)| {
                    Ok::<_, weir_core::Error>((
                        index,
                        self.collect(plan)
                            .await
                            .map_err(self.source.blame(fragment.items[index].place().offset))?,
                    ))
                };
                inlined.extend(try_join_all(plans.collect::<Vec<_>>().into_iter().map(run)).await?);
            }
            let mut shards = Vec::new();
            for (connection, dialect) in connections.iter().zip(dialects()) {
                shards.push(self.on_connection(fragment, &connection.name, dialect, &fillings, &inlined));
            }
            try_join_all(shards).await.and_then(concatenated).map_err(self.source.blame(fragment.offset))
        })
    }

    async fn on_connection(
        &self,
        fragment: &Fragment,
        connection: &str,
        dialect: Dialect,
        fillings: &HashMap<usize, Filling>,
        inlined: &HashMap<usize, RecordBatch>,
    ) -> Result<LogicalPlan> {
        if dialect == Dialect::Weir {
            return self.in_weir(fragment, connection, fillings).await;
        }
        self.session.require_native(connection)?;
        self.session.note_source(connection, "").await;
        self.session.reads.note_table(&TableName::new(connection, ANY_NAME, ANY_NAME), &Default::default());
        let sql = self.native_sql(fragment, dialect, fillings, inlined)?;
        let schema = {
            let _waiting = self.session.wait_for(connection);
            self.session.services.connectors.describe_native(connection, &sql).await?
        };
        let table = NativeTable {
            session: self.session.clone(),
            dialect,
            fragment: connectors::Fragment {
                share: None,
                connection: connection.into(),
                sql,
                schema,
                ranges: None,
                native: true,
            },
            place: (self.source.clone(), fragment.offset),
        };
        Ok(LogicalPlanBuilder::scan(
            TableReference::bare(connection),
            provider_as_source(Arc::new(table)),
            None,
        )?
        .build()?)
    }

    /// By the index of the item. Siblings are compiled at once.
    async fn fillings(&self, fragment: &Fragment) -> Result<HashMap<usize, Filling>> {
        let (mut fillings, mut plans) =
            (HashMap::new(), Vec::<BoxFuture<Result<(usize, LogicalPlan)>>>::new());
        for (index, item) in fragment.items.iter().enumerate() {
            let blame = self.source.blame(item.place().offset);
            match item {
                Item::Token(_) => {}
                Item::Parameter { name, .. } if self.params.get(name).is_none() => {
                    return Err(blame(
                        Code::InvalidParameter
                            .error(format!("the parameter @{name} has no value"))
                            .suggest(name, self.params.names()),
                    ));
                }
                Item::Parameter { .. } => {}
                Item::Reference { path, .. } => plans.push(Box::pin(async move {
                    self.reference(path).await.map(|plan| (index, plan)).map_err(blame)
                })),
                Item::Nested { fragment: inner, .. } => {
                    match self.first_load(fragment, index, inner).map_err(blame)? {
                        Some((items, text)) => fillings
                            .extend(items.map(|at| (at, Filling::Text(if at == index { text } else { "" })))),
                        None => plans.push(Box::pin(async move { Ok((index, self.fragment(inner).await?)) })),
                    }
                }
            }
        }
        for (index, plan) in try_join_all(plans).await? {
            fillings.entry(index).or_insert(Filling::Rows(plan));
        }
        Ok(fillings)
    }

    /// While the script's output has no rows, what takes the place of a watermark, and of which items.
    fn first_load(
        &self,
        outer: &Fragment,
        index: usize,
        inner: &Fragment,
    ) -> Result<Option<(std::ops::Range<usize>, &'static str)>> {
        let is_value = matches!(outer.position(index), Position::Value | Position::List { .. });
        let Some((own, exists)) =
            self.unbuilt.as_ref().filter(|(own, _)| is_value && own.is_read_by(inner, self.source))
        else {
            return Ok(None);
        };
        let coalesces = inner.items.iter().any(|item| item.place().is_any(&["COALESCE", "IFNULL"]));
        match outer.plain_comparison(index) {
            Some(comparison) => Ok(Some((comparison, " 1 = 1 "))),
            None if outer.is_in_coalesce(index) => Ok((!exists).then_some((index..index + 1, "NULL"))),
            None if coalesces && (*exists || inner.syntax == weir_mql::Syntax::Weir) => Ok(None),
            None => {
                let error = Code::InvalidQuery.error(format!(
                    "{} has no rows yet, and its watermark is not in a plain comparison",
                    own.label
                ));
                Err(error.with_hint("give a first value, as in COALESCE(@connection(...), 0)"))
            }
        }
    }

    async fn reference(&self, path: &str) -> Result<LogicalPlan> {
        let source = self.session.load_script(path, self.source.file.as_deref()).await?;
        if source.file == self.source.file
            && let Some(own) = self.session.destination(&source).await?
        {
            let missing = || {
                Code::UnknownTable
                    .error(format!("{} reads its own output, which does not exist yet", source.name()))
            };
            return self.session.read_output(&own).await?.ok_or_else(missing);
        }
        super::graph::check_cycle(&self.chain, &source)?;
        self.session.count_expansion()?;
        match self.session.destination(&source).await? {
            Some(destination) => {
                self.session.built_output(source, &destination, self.params, &self.chain).await
            }
            None => self.session.compile_script(&source, self.params, &self.chain).await,
        }
    }

    async fn collect(&self, plan: LogicalPlan) -> Result<RecordBatch> {
        let rows = self.session.run(plan).await?;
        let schema = types::plain_schema(&rows.schema);
        let batches = rows.cast(schema.clone()).collect_within(MAX_INLINE_BYTES).await?.ok_or_else(|| {
            Code::TooLarge
                .error("the fragment's rows are over 64 MB, too many to send into a source's SQL")
                .with_hint("join the two in Weir, or write the rows to the source with @output")
        })?;
        Ok(arrow::compute::concat_batches(&schema, &batches)?)
    }

    fn native_sql(
        &self,
        fragment: &Fragment,
        dialect: Dialect,
        fillings: &HashMap<usize, Filling>,
        inlined: &HashMap<usize, RecordBatch>,
    ) -> Result<String> {
        let mut sql = String::new();
        for (index, item) in fragment.items.iter().enumerate() {
            let written = match (fillings.get(&index), inlined.get(&index), item) {
                (Some(Filling::Text(text)), ..) => Ok((*text).into()),
                (_, Some(rows), _) => inline_rows(dialect, rows, fragment, index, &mut sql),
                (_, _, Item::Parameter { name, .. }) => inline_value(
                    dialect,
                    self.params.get(name).unwrap_or(&ScalarValue::Null),
                    fragment.position(index),
                    &mut sql,
                ),
                _ => Ok(item.place().text.clone()),
            };
            sql += &written.map_err(self.source.blame(item.place().offset))?;
        }
        Ok(sql)
    }

    /// The text keeps its lines and columns, so that an error points into the script.
    async fn in_weir(
        &self,
        fragment: &Fragment,
        connection: &str,
        fillings: &HashMap<usize, Filling>,
    ) -> Result<LogicalPlan> {
        let (line, column) = line_and_column(&self.source.text, fragment.offset);
        let mut sql = "\n".repeat(line as usize - 1) + &" ".repeat(column as usize - 1);
        let mut given: Given = Vec::new();
        for (index, item) in fragment.items.iter().enumerate() {
            let text = match (fillings.get(&index), item) {
                (Some(Filling::Text(text)), _) => (*text).into(),
                (Some(Filling::Rows(plan)), _) => {
                    let name = format!("@{}", given.len());
                    given.push((TableReference::bare(&*name), Arc::new(ViewTable::new(plan.clone(), None))));
                    match fragment.position(index) {
                        Position::Table => format!("\"{name}\""),
                        Position::Query { bracketed: true } | Position::List { bracketed: true } => {
                            format!("SELECT * FROM \"{name}\"")
                        }
                        _ => format!("(SELECT * FROM \"{name}\")"),
                    }
                }
                (_, Item::Parameter { name, .. }) => format!("${name}"),
                _ => item.place().text.clone(),
            };
            sql += &padded(text, item.place());
        }
        let Statement::Query(query) = weir_engine::parse(&sql)? else {
            return Err(Code::InvalidQuery
                .error("a script's text must be a query")
                .with_hint("to write its rows, add @output"));
        };
        for (reference, name) in table_references(&query) {
            given.extend(
                self.in_scope(fragment, connection, &name_parts(&name))
                    .await?
                    .map(|table| (reference, table)),
            );
        }
        self.session.plan_query_with(query, &mut Parameters::bound(self.params), &[], given).await
    }

    /// The tables that a fragment sees besides the usual ones: its connection's, and an own output that is missing.
    async fn in_scope(
        &self,
        fragment: &Fragment,
        connection: &str,
        name: &[weir_core::names::Name],
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        if let (Some((own, false)), Some(last)) = (&self.unbuilt, name.last())
            && last.matches(&own.name.text)
            && own.is_read_by(fragment, self.source)
        {
            // It has no rows, so any name can be a column.
            let words: std::collections::BTreeSet<_> =
                fragment.items.iter().filter_map(|item| item.place().name()).collect();
            return Ok(Some(Arc::new(EmptyTable::new(types::schema_of(
                words.into_iter().map(|word| (word, DataType::Null)),
            )))));
        }
        let ([name], true) = (name, connection != HOME_CONNECTION) else { return Ok(None) };
        match self
            .session
            .table_at(Address { connection: Some(connection.into()), schema: None, name: name.clone() }, &[])
            .await
        {
            Err(error) if error.code == Code::UnknownTable => Ok(None),
            table => table.map(Some),
        }
    }
}

/// Ends on the line and, if it is not too long, in the column in which `place` does.
fn padded(text: String, place: &Token) -> String {
    match place.text.rsplit_once('\n') {
        _ if text == place.text => text,
        Some((above, last)) => {
            text + &"\n".repeat(above.matches('\n').count() + 1) + &" ".repeat(last.chars().count())
        }
        None => format!("{text:width$}", width = place.text.chars().count()),
    }
}

fn in_list(dialect: Dialect, values: &dyn Array, bracketed: bool, sql: &mut String) -> Result<String> {
    if !bracketed {
        sql.push('(');
    }
    Ok(list_sql(dialect, values, sql)? + if bracketed { "" } else { ")" })
}

/// Spaces keep a value apart from what is next to it, such as another string.
fn inline_value(
    dialect: Dialect,
    value: &ScalarValue,
    position: Position,
    sql: &mut String,
) -> Result<String> {
    match (value, position) {
        (ScalarValue::List(list), Position::List { bracketed }) if list.is_valid(0) => {
            in_list(dialect, list.value(0).as_ref(), bracketed, sql)
        }
        (_, Position::List { bracketed: false }) => Ok(format!("({})", dialect.literal(value)?)),
        _ => Ok(format!(" {} ", dialect.literal(value)?)),
    }
}

fn inline_rows(
    dialect: Dialect,
    rows: &RecordBatch,
    fragment: &Fragment,
    index: usize,
    sql: &mut String,
) -> Result<String> {
    let position = fragment.position(index);
    let only_column = || match rows.columns() {
        [column] => Ok(column),
        columns => Err(Code::InvalidQuery
            .error(format!("here the fragment must have one column, and it has {}", columns.len()))),
    };
    match position {
        Position::Table => {
            const AFTER_TABLE: &[&str] = &[
                "WHERE", "JOIN", "INNER", "LEFT", "RIGHT", "FULL", "CROSS", "NATURAL", "ON", "USING",
                "GROUP", "ORDER", "LIMIT", "UNION", "HAVING",
            ];
            let next = fragment.items[index + 1..].iter().map(Item::place).find(|token| !token.is_blank());
            let has_alias =
                next.is_some_and(|token| token.kind != Kind::Symbol && !token.is_any(AFTER_TABLE));
            Ok(format!(
                "({}){}",
                dialect.rows(rows)?,
                if has_alias { " ".into() } else { format!("{}rows_{index} ", dialect.before_alias()) }
            ))
        }
        Position::Query { bracketed: true } => {
            Ok(format!("SELECT * FROM ({}){}rows_{index}", dialect.rows(rows)?, dialect.before_alias()))
        }
        Position::Query { bracketed: false } => Ok(format!("({})", dialect.rows(rows)?)),
        Position::List { bracketed } => in_list(dialect, only_column()?.as_ref(), bracketed, sql),
        Position::Value => {
            match (only_column()?, rows.num_rows()) {
                (column, 0) => {
                    inline_value(dialect, &ScalarValue::try_new_null(column.data_type())?, position, sql)
                }
                (column, 1) => inline_value(dialect, &ScalarValue::try_from_array(column, 0)?, position, sql),
                (_, count) => Err(Code::InvalidValue
                    .error(format!("the fragment stands for one value, and has {count} rows"))),
            }
        }
    }
}
