//! `weir check`.

use reqwest::Method;
use weir_core::connectors::{Dialect, TableKind};
use weir_core::names::HOME_CONNECTION;
use weir_core::planner::{CatalogFilter, Endpoint, Planner, Query, Request};
use weir_core::{Code, Error, Result, runtime};

use crate::remote::Server;
use crate::{Target, wiring};

/// What was tried, and how it went.
type Finding = (String, Result<String>);

pub(crate) async fn run(target: Target) -> Result<()> {
    let findings = match target.server() {
        Some(server) => ask(&server).await?,
        None => {
            let settings = target.settings()?;
            let planner = wiring::embedded(&settings)?.service;
            weir_gateway::Gateway::new(&settings, planner.clone())?;
            runtime::run(async move { try_everything(planner.as_ref()).await }).await?
        }
    };
    let width = findings.iter().map(|(subject, _)| subject.chars().count()).max().unwrap_or(0);
    for (subject, outcome) in &findings {
        match outcome {
            Ok(summary) => println!("ok      {subject:width$}  {summary}"),
            Err(error) => println!("FAILED  {subject:width$}  {error}"),
        }
    }
    match findings.iter().filter(|(_, outcome)| outcome.is_err()).count() {
        0 => Ok(()),
        failed => Err(Code::InvalidSettings.error(format!("{failed} of {} checks failed", findings.len()))),
    }
}

fn summary(kind: &str, tables: usize) -> String {
    format!("{kind}, {tables} table{}", if tables == 1 { "" } else { "s" })
}

async fn try_everything(planner: &dyn Planner) -> Result<Vec<Finding>> {
    let (mut findings, mut views) = (Vec::new(), Vec::new());
    for connection in planner.catalog(Default::default(), CatalogFilter::default()).await? {
        let ours =
            connection.tables.iter().flatten().filter(|table| table.name.connection == HOME_CONNECTION);
        views.extend(ours.filter(|table| table.kind == TableKind::View).map(|table| table.name.clone()));
        findings
            .push((connection.name, connection.tables.map(|tables| summary(&connection.kind, tables.len()))));
    }
    for view in views {
        let [schema, name] = [&view.schema, &view.name].map(|name| Dialect::Weir.quote_name(name));
        let described =
            planner.describe(Query::sql(format!("SELECT * FROM {HOME_CONNECTION}.{schema}.{name}"))).await;
        findings.push((
            view.name,
            described.map(|_| "view".into()).map_err(|error| Error { span: None, ..error }),
        ));
    }
    let scripts: Vec<(String, Option<Error>)> = report(planner, Request::Scripts).await?;
    findings.extend(scripts.into_iter().map(|(name, fault)| (name, fault.map_or(Ok("script".into()), Err))));
    let endpoints: Vec<Endpoint> = report(planner, Request::Endpoints).await?;
    findings.extend(endpoints.into_iter().filter_map(|endpoint| Some((endpoint.name, Err(endpoint.error?)))));
    findings.extend(report::<Vec<Finding>>(planner, Request::Policies).await?);
    Ok(findings)
}

async fn report<T: serde::de::DeserializeOwned>(planner: &dyn Planner, request: Request) -> Result<T> {
    serde_json::from_value(planner.manage(Default::default(), request).await?).map_err(crate::io_failure)
}

async fn ask(server: &Server) -> Result<Vec<Finding>> {
    let catalog = Server::json(server.request(Method::GET, "/v1/catalog")).await?;
    let finding = |connection: &serde_json::Value| {
        let text = |key: &str| connection[key].as_str().unwrap_or_default().to_owned();
        let tables = connection["tables"].as_array().map_or(0, Vec::len);
        let error = serde_json::from_value::<Error>(connection["error"].clone()).ok();
        (text("name"), error.map_or_else(|| Ok(summary(&text("kind"), tables)), Err))
    };
    Ok(catalog["connections"].as_array().into_iter().flatten().map(finding).collect())
}
