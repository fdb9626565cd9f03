//! `weir token`.

use std::time::Duration;

use clap::Args;
use serde_json::{Map, Value};
use weir_core::settings::Settings;
use weir_core::{Code, Result};

#[derive(Args)]
pub(crate) struct Options {
    /// Who the token stands for
    #[arg(long, visible_alias = "sub", default_value = "weir")]
    subject: String,
    /// A role of weir.toml, or several with commas
    #[arg(long = "role", visible_alias = "roles", value_name = "ROLE", value_delimiter = ',')]
    roles: Vec<String>,
    /// A claim for policies to read. Its value is JSON if it reads as JSON, and else text
    #[arg(long = "claim", value_name = "NAME=VALUE")]
    claims: Vec<String>,
    /// How long it is valid
    #[arg(long, visible_alias = "expires-in", default_value = "1h", value_parser = humantime::parse_duration)]
    ttl: Duration,
}

pub(crate) fn run(settings: &Settings, Options { subject, roles, claims, ttl }: Options) -> Result<()> {
    if let Some(unknown) = roles.iter().find(|role| !settings.roles.contains_key(*role)) {
        let error = Code::InvalidParameter.error(format!("weir.toml has no role {unknown}"));
        return Err(error.suggest(unknown, settings.roles.keys().map(String::as_str)));
    }
    let mut all = Map::from_iter([("sub".into(), subject.into()), ("roles".into(), roles.into())]);
    for claim in &claims {
        let malformed = || Code::InvalidParameter.error(format!("the claim {claim} is not name=value"));
        let (name, value) = claim.split_once('=').ok_or_else(malformed)?;
        all.insert(name.into(), serde_json::from_str(value).unwrap_or_else(|_| Value::from(value)));
    }
    println!("{}", weir_gateway::mint_token(settings, all, ttl)?);
    Ok(())
}
