//! The documents that the gateway only passes on, as it describes them. schemathesis holds the replies to these.
#![allow(dead_code)]

use std::collections::HashMap;

use serde_json::Value;
use utoipa::{OpenApi, ToSchema};

use crate::request::QueryRequest;
use crate::rest::scripts::PipelineRequest;
use crate::rest::tables::{Attach, Compact, Register};

#[derive(OpenApi)]
#[openapi(
    info(title = "Weir", description = "One query across your databases and files"),
    components(schemas(
        QueryRequest,
        PipelineRequest,
        Attach,
        Compact,
        Register,
        Select,
        Pivot,
        Refresh,
        Predict,
        Models,
        Model,
        Records,
        Problem,
        Rows,
        Explanation,
        Catalog,
        Endpoints,
        Job,
        crate::rest::scripts::Materializations,
        crate::rest::queries::Queries,
        Tables,
        Table,
        Columns,
        Written,
        Runs,
        Document
    ))
)]
pub(super) struct Components;

#[derive(ToSchema)]
struct Span {
    line: u32,
    column: u32,
}

#[derive(ToSchema)]
struct Error {
    /// A stable name, such as `unknown_table`.
    code: String,
    detail: String,
    hint: Option<String>,
    span: Option<Span>,
}

/// RFC 9457.
#[derive(ToSchema)]
pub(super) struct Problem {
    r#type: String,
    title: String,
    status: u16,
    #[serde(flatten)]
    error: Error,
}

#[derive(ToSchema)]
pub(super) struct Document(HashMap<String, Value>);

#[derive(ToSchema)]
pub(super) struct Records(Vec<Document>);

#[derive(ToSchema)]
struct Column {
    name: String,
    r#type: String,
}

#[derive(ToSchema)]
pub(super) struct Columns(Vec<Column>);

#[derive(ToSchema)]
struct Meta {
    query_id: String,
    rows: u64,
    elapsed_ms: f64,
}

#[derive(ToSchema)]
pub(super) struct Rows {
    columns: Columns,
    /// An object for each row or, for a comprehension, its value.
    data: Value,
    meta: Meta,
}

#[derive(ToSchema)]
struct Fragment {
    connection: String,
    runs_on: String,
    sql: String,
    estimated_rows: u64,
    /// Each `operation` that stayed in Weir, with its `reason`.
    local: Vec<Document>,
    /// After EXPLAIN ANALYZE: `rows`, `bytes`, `elapsed_ms`, `statements` and `keys`.
    actual: Option<Document>,
}

#[derive(ToSchema)]
pub(super) struct Explanation {
    fragments: Vec<Fragment>,
    plan: String,
    written: Option<String>,
    evaluator: Option<Vec<Document>>,
}

#[derive(ToSchema)]
struct ListedTable {
    schema: String,
    name: String,
    kind: String,
    columns: Option<Columns>,
}

#[derive(ToSchema)]
struct Connection {
    name: String,
    kind: String,
    tables: Vec<ListedTable>,
    error: Option<Error>,
}

#[derive(ToSchema)]
pub(super) struct Catalog {
    connections: Vec<Connection>,
}

#[derive(ToSchema)]
struct Parameter {
    name: String,
    r#type: String,
    required: bool,
    /// The text of each of its values.
    default: Option<Vec<String>>,
}

#[derive(ToSchema)]
struct Endpoint {
    name: String,
    language: String,
    description: String,
    parameters: Vec<Parameter>,
    error: Option<Error>,
}

#[derive(ToSchema)]
pub(super) struct Endpoints {
    endpoints: Vec<Endpoint>,
}

#[derive(ToSchema)]
#[schema(rename_all = "lowercase")]
enum JobStatus {
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

#[derive(ToSchema)]
struct Progress {
    rows: u64,
    elapsed_ms: i64,
}

#[derive(ToSchema)]
pub(super) struct Job {
    id: String,
    status: JobStatus,
    progress: Progress,
    submitted_at: String,
    expires_at: String,
    error: Option<Error>,
}

/// Where a policy holds for the caller, it has no `rows`, `location` or `files`.
#[derive(ToSchema)]
pub(super) struct Table {
    name: String,
    columns: Columns,
    keys: Vec<String>,
    partition_by: Vec<String>,
    compression: Option<String>,
    version: i64,
    rows: Option<u64>,
    location: Option<String>,
    files: Option<Vec<String>>,
}

#[derive(ToSchema)]
pub(super) struct Tables {
    tables: Vec<Table>,
}

#[derive(ToSchema)]
pub(super) struct Written {
    table: String,
    rows: u64,
    updated: u64,
    version: i64,
}

#[derive(ToSchema)]
struct Run {
    row: u64,
    query: Option<String>,
    data: Option<Value>,
    error: Option<Error>,
}

#[derive(ToSchema)]
pub(super) struct Runs(Vec<Run>);

/// For load, each of `columns` is `table/field`.
#[derive(ToSchema)]
pub(super) struct Select {
    columns: Option<Vec<String>>,
    r#where: Option<String>,
    group_by: Option<Vec<String>>,
    having: Option<String>,
    order_by: Option<Vec<String>>,
    limit: Option<u64>,
    offset: Option<u64>,
    #[schema(required = false)]
    distinct: bool,
    keys: Option<Vec<String>>,
    sep: Option<String>,
    params: Option<Value>,
}

#[derive(ToSchema)]
pub(super) struct Pivot {
    index: Option<Vec<String>>,
    columns: Option<Vec<String>>,
    values: Option<Vec<String>>,
    aggfunc: Option<Vec<String>>,
    r#where: Option<String>,
    on_in: Option<Vec<Value>>,
    group_by: Option<Vec<String>>,
    order_by: Option<Vec<String>>,
    limit: Option<u64>,
    fill_value: Option<Value>,
    dropna: Option<bool>,
    #[schema(required = false)]
    margins: bool,
    margins_name: Option<String>,
    params: Option<Value>,
}

#[derive(ToSchema)]
pub(super) struct Refresh {
    file: String,
    #[schema(required = false)]
    force: bool,
    #[schema(required = false)]
    dry_run: bool,
    params: Option<Value>,
}

#[derive(ToSchema)]
pub(super) struct Model {
    name: String,
    version: i64,
    model_class: String,
    created_at: String,
    parameters: Document,
    features: Columns,
    outputs: Columns,
    training_rows: Option<u64>,
    metric: Option<String>,
    validation_score: Option<f64>,
    importances: Document,
}

#[derive(ToSchema)]
pub(super) struct Models {
    models: Vec<Model>,
}

#[derive(ToSchema)]
pub(super) struct Predict {
    /// Each is an object, or an array in the order of the features.
    rows: Vec<Value>,
    version: Option<i64>,
    #[schema(required = false)]
    probabilities: bool,
}
