//! `tds-mock ADDRESS FILE`. The file's JSON gives each query its rows, or an error's number and text.

use mssql_mock_tds::{ColumnDefinition, ColumnValue, MockTdsServer, QueryResponse, Row, TerminalError};
use serde_json::Value;

fn response(answer: &Value) -> Option<QueryResponse> {
    if let Some(number) = answer["error"].as_u64() {
        return Some(QueryResponse::error_only(TerminalError::new(number as u32, 16, answer["text"].as_str()?)));
    }
    let value = |value: &Value| match value {
        Value::String(text) => ColumnValue::NVarChar(text.clone()),
        other => other.as_i64().map_or(ColumnValue::Null, ColumnValue::BigInt),
    };
    let rows = answer.as_array()?.iter().map(|row| Some(row.as_array()?.iter().map(value).collect()));
    let rows: Vec<Vec<_>> = rows.collect::<Option<_>>()?;
    let columns = rows.first()?.iter().map(|first| ColumnDefinition::new("c", first.data_type())).collect();
    Some(QueryResponse::new(columns, rows.into_iter().map(Row::new).collect()))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, address, file] = &std::env::args().collect::<Vec<_>>()[..] else { return Err("usage: ADDRESS FILE".into()) };
    let server = MockTdsServer::new(address).await?;
    for (query, answer) in serde_json::from_slice::<serde_json::Map<_, _>>(&std::fs::read(file)?)? {
        server.query_registry().lock().await.register(query, response(&answer).ok_or("a malformed answer")?);
    }
    Ok(server.run().await?)
}
