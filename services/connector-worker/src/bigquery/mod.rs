//! BigQuery, through its REST API. A query is a job whose id Weir chooses, so that it can be sent again and cancelled.

mod auth;
mod rows;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use url::Url;
use weir_core::connectors::{Column, Dialect, Fragment, Table};
use weir_core::names::TableName;
use weir_core::{BATCH_ROWS, Code, Result, Rows, runtime};

use self::auth::Tokens;
use self::rows::items;
use crate::config::{Config, invalid_url, resolved};
use crate::connector::{Connector, Context, Listed};
use crate::files::web_failure;
use crate::native::require_query;

const DIALECT: Dialect = Dialect::BigQuery;
const ENDPOINT: &str = "https://bigquery.googleapis.com";
const RETRIES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const PASSING_REASONS: [&str; 3] = ["rateLimitExceeded", "backendError", "internalError"];

struct BigQuery {
    name: String,
    client: reqwest::Client,
    endpoint: Url,
    tokens: Tokens,
    project: String,
    /// The project that runs the jobs and pays for them.
    billing: String,
    dataset: Option<String>,
    location: Option<String>,
}

pub(crate) fn open(config: &Config, context: &Context) -> Result<Arc<dyn Connector>> {
    let mut address = config.address()?;
    let (location, billing) = (address.options.remove("location"), address.options.remove("billingproject"));
    address.finish()?;
    let client = reqwest::Client::builder()
        .connect_timeout(config.connect_timeout)
        .read_timeout(Duration::from_secs(60));
    Ok(Arc::new(BigQuery {
        name: config.name.clone(),
        client: client.build().map_err(web_failure)?,
        endpoint: resolved(config.s3.endpoint.as_ref().map_or(ENDPOINT, |own| own.reveal()))?
            .parse()
            .map_err(invalid_url)?,
        tokens: Tokens::new(config, context)?,
        billing: billing.unwrap_or(address.host.clone()),
        project: address.host,
        dataset: Some(address.path).filter(|dataset| !dataset.is_empty()),
        location,
    }))
}

/// Cancels its job if it is dropped before the job is done.
struct Running(Option<(Arc<BigQuery>, String, Value)>);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some((source, job, options)) = self.0.take() {
            runtime::clean_up(async move {
                drop(
                    source
                        .call(Method::POST, &[&source.billing, "jobs", &job, "cancel"], &options, None)
                        .await,
                )
            });
        }
    }
}

impl BigQuery {
    /// `path` starts at a project. Every call may be made twice, so one that fails in passing is made again.
    async fn call(
        &self,
        method: Method,
        path: &[&str],
        options: &Value,
        body: Option<&Value>,
    ) -> Result<Value> {
        let mut url = self.endpoint.clone();
        url.path_segments_mut()
            .map_err(invalid_url)?
            .pop_if_empty()
            .extend(["bigquery", "v2", "projects"])
            .extend(path);
        let options = options
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(name, value)| Some((name, value.as_str()?)));
        url.query_pairs_mut().extend_pairs(options);
        let mut attempt = 0;
        loop {
            let request = self.client.request(method.clone(), url.clone());
            let request = self
                .tokens
                .get(&self.client)
                .await?
                .iter()
                .fold(request, |request, token| request.bearer_auth(token));
            let reply = async {
                let reply = body.iter().fold(request, |request, body| request.json(body)).send().await?;
                Ok((reply.status(), reply.bytes().await?))
            };
            let (passes, error) =
                match reply.await.map(|(status, bytes)| (status, serde_json::from_slice::<Value>(&bytes))) {
                    Ok((status, Ok(reply))) if status.is_success() => return Ok(reply),
                    // An earlier attempt made the job.
                    Ok((StatusCode::CONFLICT, _)) if attempt > 0 => return Ok(Value::Null),
                    Ok((status, reply)) => {
                        let error = reply.unwrap_or_default()["error"].take();
                        let passes =
                            PASSING_REASONS.iter().any(|reason| error["errors"][0]["reason"] == *reason);
                        let code = match status {
                            StatusCode::BAD_REQUEST => Code::InvalidQuery,
                            StatusCode::NOT_FOUND => Code::UnknownTable,
                            _ => Code::SourceError,
                        };
                        let detail = error["message"]
                            .as_str()
                            .map_or(format!("the server answered {status}"), String::from);
                        (
                            passes || status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS,
                            code.error(detail),
                        )
                    }
                    Err(error) => (true, web_failure(error)),
                };
            if !passes || attempt == RETRIES {
                return Err(error);
            }
            tokio::time::sleep(FIRST_PAUSE * 2u32.pow(attempt)).await;
            attempt += 1;
        }
    }

    /// The items under `key`, from every page.
    async fn list(&self, path: &[&str], key: &str) -> Result<Vec<Value>> {
        let (mut all, mut page) = (Vec::new(), Value::Null);
        loop {
            let mut reply =
                self.call(Method::GET, path, &json!({"maxResults": "1000", "pageToken": page}), None).await?;
            all.extend_from_slice(items(&reply[key]));
            page = reply["nextPageToken"].take();
            if page.is_null() {
                return Ok(all);
            }
        }
    }

    async fn start(&self, id: &str, sql: &str, is_dry_run: bool) -> Result<Value> {
        let mut job = json!({
            "jobReference": {"projectId": self.billing, "jobId": id},
            "configuration": {"dryRun": is_dry_run, "query": {"query": sql, "useLegacySql": false}},
        });
        if let Some(dataset) = &self.dataset {
            job["configuration"]["query"]["defaultDataset"] =
                json!({"projectId": self.project, "datasetId": dataset});
        }
        if let Some(location) = &self.location {
            job["jobReference"]["location"] = json!(location);
        }
        let job = self.call(Method::POST, &[&self.billing, "jobs"], &Value::Null, Some(&job)).await?;
        job["status"]["errorResult"]["message"]
            .as_str()
            .map_or(Ok(()), |message| Err(Code::InvalidQuery.error(message)))
            .map(|()| job)
    }
}

fn job_id() -> String {
    format!("weir_{}", uuid::Uuid::new_v4().simple())
}

#[async_trait]
impl Connector for BigQuery {
    async fn tables(&self) -> Result<Vec<Listed>> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let datasets: Vec<_> = self
            .list(&[&self.project, "datasets"], "datasets")
            .await?
            .iter()
            .map(|own| text(&own["datasetReference"]["datasetId"]))
            .collect();
        let tables = async |dataset: String| {
            let listed = |table: &Value| {
                let is_default = self.dataset.as_ref() == Some(&dataset);
                Listed::from((
                    dataset.clone(),
                    text(&table["tableReference"]["tableId"]),
                    table["type"] == "VIEW",
                    is_default,
                ))
            };
            Ok(self
                .list(&[&self.project, "datasets", &dataset, "tables"], "tables")
                .await?
                .iter()
                .map(listed)
                .collect::<Vec<_>>())
        };
        let all: Vec<_> = datasets.into_iter().map(tables).collect();
        stream::iter(all).buffered(8).try_concat().await
    }

    async fn describe(&self, schema: Option<&str>, name: &str) -> Result<Option<Table>> {
        let Some(dataset) = schema.or(self.dataset.as_deref()) else { return Ok(None) };
        let mut table = match self
            .call(Method::GET, &[&self.project, "datasets", dataset, "tables", name], &Value::Null, None)
            .await
        {
            Err(error) if [Code::UnknownTable, Code::InvalidQuery].contains(&error.code) => return Ok(None),
            found => found?,
        };
        // With a decorator such as `t$2026`, a name would mean a table that a policy knows by another.
        if table["tableReference"]["tableId"] != name || name.contains(['$', '@', '*']) {
            return Ok(None);
        }
        Ok(Some(Table {
            sql_name: Some(DIALECT.quote_path([&self.project, dataset, name])),
            estimated_rows: table["numRows"]
                .as_str()
                .and_then(|rows| rows.parse().ok())
                .filter(|rows| *rows > 0),
            ..Table::new(
                TableName::new(&self.name, dataset, name),
                DIALECT,
                rows::columns(&table["schema"].take()),
            )
        }))
    }

    async fn scan(self: Arc<Self>, Fragment { sql, schema, native, .. }: Fragment) -> Result<Rows> {
        if native {
            require_query(DIALECT, &sql)?;
        }
        let columns = schema.clone();
        let batches = runtime::produce(|output| async move {
            let (id, mut options) = (job_id(), json!({"location": self.location}));
            let mut running = Running(Some((self.clone(), id.clone(), options.clone())));
            if let location @ Value::String(_) =
                self.start(&id, &sql, false).await?["jobReference"]["location"].clone()
            {
                options["location"] = location;
                running.0.iter_mut().for_each(|(_, _, own)| *own = options.clone());
            }
            // As seconds in a double, an instant would lose its last digit.
            options["formatOptions.useInt64Timestamp"] = "true".into();
            loop {
                // The server holds the call for ten seconds, or until the job is done.
                let mut page =
                    self.call(Method::GET, &[&self.billing, "queries", &id], &options, None).await?;
                if page["jobComplete"] != true {
                    tokio::time::sleep(FIRST_PAUSE).await;
                    continue;
                }
                running.0 = None;
                for rows in items(&page["rows"]).chunks(BATCH_ROWS) {
                    output.send(rows::batch(rows, &columns)?).await?;
                }
                options["pageToken"] = page["pageToken"].take();
                if options["pageToken"].as_str().is_none_or(str::is_empty) {
                    return Ok(());
                }
            }
        });
        Ok(Rows { schema, batches })
    }

    async fn describe_native(&self, sql: &str) -> Result<Vec<Column>> {
        require_query(DIALECT, sql)?;
        Ok(rows::columns(&self.start(&job_id(), sql, true).await?["statistics"]["query"]["schema"]))
    }
}
