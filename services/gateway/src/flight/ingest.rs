//! Flight SQL's bulk ingest. Its options `keys`, `partition_by`, `compression` and `partial` are those of REST.

use arrow_flight::sql::{CommandStatementIngest, DoPutUpdateResult, TableExistsOption, TableNotExistOption};
use bytes::Bytes;
use prost::Message;
use weir_core::names::Name;
use weir_core::planner::{Caller, Load};
use weir_core::storage::{Layout, Mode};
use weir_core::{Code, Result, Rows};

use super::FlightSql;
use crate::audit::Event;

impl FlightSql {
    pub(super) async fn ingest(
        &self,
        ingest: CommandStatementIngest,
        caller: Caller,
        rows: Rows,
    ) -> Result<Bytes> {
        let (mut layout, mut partial) = (Layout::default(), false);
        for (option, value) in &ingest.options {
            match option.as_str() {
                "keys" => layout.keys = Some(Layout::names(value)),
                "partition_by" => layout.partition_by = Some(Layout::names(value)),
                "compression" => layout.compression = Some(value.parse()?),
                "partial" => partial = value.eq_ignore_ascii_case("true"),
                _ => return Err(Code::BadRequest.error(format!("unknown ingest option {option}"))),
            }
        }
        let table_options = ingest.table_definition_options.unwrap_or_default();
        let mode = match table_options.if_exists() {
            TableExistsOption::Fail => Mode::Create,
            TableExistsOption::Replace => Mode::Replace,
            TableExistsOption::Append | TableExistsOption::Unspecified => Mode::Load { partial },
        };
        let parts = [ingest.catalog, ingest.schema].into_iter().flatten().filter(|part| !part.is_empty());
        let table = parts.chain([ingest.table.clone()]).map(Name::unquoted).collect();
        let must_exist = table_options.if_not_exist() == TableNotExistOption::Fail;
        let load = Load { table, mode, layout, must_exist, temporary: ingest.temporary };
        let record_count = self
            .gateway
            .ask(&caller, Event::new("load", Some(&ingest.table)), async |planner, caller| {
                planner.load(caller, load, rows).await
            })
            .await?
            .rows as i64;
        Ok(DoPutUpdateResult { record_count }.encode_to_vec().into())
    }
}
