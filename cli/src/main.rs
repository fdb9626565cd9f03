//! The `weir` command.

mod check;
mod demo;
mod load;
mod output;
mod pipeline;
mod query;
mod refresh;
mod remote;
mod serve;
mod token;
mod wiring;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Args, Parser, Subcommand};
use weir_core::settings::Settings;
use weir_core::{Code, Error, Result, runtime, telemetry};
use weir_pipeline::Executor;

use crate::remote::Server;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// One query across your databases and files
#[derive(Parser)]
#[command(name = "weir", version)]
struct Cli {
    #[command(flatten)]
    target: Target,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
struct Target {
    /// The project folder
    #[arg(long, global = true, value_name = "DIR", default_value = ".")]
    project: PathBuf,
    /// Talk to a running gateway, such as http://127.0.0.1:8080
    #[arg(long, global = true, value_name = "URL")]
    server: Option<String>,
    /// The bearer token for --server
    #[arg(long, global = true, env = "WEIR_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

impl Target {
    fn settings(&self) -> Result<Settings> {
        Settings::load(&self.project)
    }

    /// Runs queries on the server, or else in this process.
    fn executor(&self) -> Result<Arc<dyn Executor>> {
        Ok(match self.server() {
            Some(server) => Arc::new(server),
            None => Arc::new(wiring::embedded(&self.settings()?)?.service),
        })
    }

    /// A file's path below the project, if it is there. Any other is left for the planner to find in the project.
    fn project_path(&self, file: &str) -> String {
        let inside = || {
            Some(
                Path::new(file)
                    .canonicalize()
                    .ok()?
                    .strip_prefix(self.project.canonicalize().ok()?)
                    .ok()?
                    .to_str()?
                    .to_owned(),
            )
        };
        inside().unwrap_or_else(|| file.into())
    }

    fn server(&self) -> Option<Server> {
        self.server.as_ref().map(|url| Server::new(url, self.token.clone()))
    }
}

#[derive(Subcommand)]
enum Command {
    /// Make a sample project, serve it and print what to try
    Demo(serve::Addresses),
    /// Serve the project over REST and Flight SQL
    Serve(serve::Options),
    /// Run one query
    Query(query::Options),
    /// Run a saved .sql, .pql or .mql file
    Exec(query::Saved),
    /// Rebuild the outputs that their update policies say are due, children first
    Refresh(refresh::Options),
    /// Rebuild a script's output and those that it reads, whatever their policies
    Update(refresh::Options),
    /// Run a templated query once for each row
    Pipeline(pipeline::Options),
    /// Append a file to a stored table or, with keys, upsert it
    Load(load::Options),
    /// Validate the project and try each connection
    Check,
    /// Make a token that a gateway with this project's auth.secret accepts
    Token(token::Options),
}

async fn run(Cli { target, command }: Cli) -> Result<()> {
    match command {
        Command::Demo(addresses) => demo::run(&target.project, addresses).await,
        Command::Serve(options) => serve::run(target.settings()?, options).await,
        Command::Query(options) => query::run(target, options).await,
        Command::Exec(options) => query::exec(target, options).await,
        Command::Refresh(options) => refresh::run(target, options, false).await,
        Command::Update(options) => refresh::run(target, options, true).await,
        Command::Pipeline(options) => pipeline::run(target, options).await,
        Command::Load(options) => load::run(target, options).await,
        Command::Check => check::run(target).await,
        Command::Token(options) => token::run(&target.settings()?, options),
    }
}

fn io_failure(error: impl std::fmt::Display) -> Error {
    Code::Internal.error(error)
}

/// A server drains at SIGTERM, and so handles that itself.
async fn stop_signal(serves: bool) {
    use tokio::signal::unix::{SignalKind, signal};
    match signal(SignalKind::terminate()) {
        Ok(mut terminate) if !serves => {
            tokio::select! { _ = tokio::signal::ctrl_c() => {}, _ = terminate.recv() => {} }
        }
        _ => drop(tokio::signal::ctrl_c().await),
    }
}

fn main() -> ExitCode {
    const INTERRUPTED: u8 = 130;
    let cli = Cli::parse();
    // The libraries bring two providers between them, and rustls does not pick one by itself.
    let _ = tokio_rustls::rustls::crypto::aws_lc_rs::default_provider().install_default();
    let service =
        if let Command::Serve(options) = &cli.command { options.service_name() } else { "weir".into() };
    let serves = matches!(cli.command, Command::Demo(_) | Command::Serve(_));
    let outcome = tokio::runtime::Runtime::new().map_err(io_failure).and_then(|network| {
        let outcome = network.block_on(async {
            telemetry::init(service)?;
            tokio::select! {
                outcome = run(cli) => outcome.map(|()| ExitCode::SUCCESS),
                () = stop_signal(serves) => Ok(if serves { ExitCode::SUCCESS } else { INTERRUPTED.into() }),
            }
        });
        telemetry::finish();
        // Dropping the connections drops their queries, which are then cancelled in their sources.
        network.shutdown_background();
        runtime::finish();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {}", Error { hint: None, ..error.clone() });
        error.hint.inspect(|hint| eprintln!("hint: {hint}"));
        ExitCode::FAILURE
    })
}
