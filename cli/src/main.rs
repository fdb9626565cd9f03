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
mod shell;
mod token;
mod wiring;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Args, CommandFactory, Parser, Subcommand};
use weir_core::settings::Settings;
use weir_core::{Code, Error, Result, runtime, telemetry};
use weir_pipeline::Executor;

use crate::remote::Server;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// One query across your databases and files
#[derive(Parser)]
#[command(
    name = "weir",
    version,
    after_help = "To begin, try `weir demo`. `weir COMMAND --help` has examples."
)]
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
    #[command(
        after_help = "Examples:\n  weir serve --project analytics\n  weir serve --role planner --flight 0.0.0.0:50051"
    )]
    Serve(serve::Options),
    /// Run one query
    #[command(
        after_help = "Examples:\n  weir query 'SELECT * FROM sales.orders WHERE id = $id' -p id=7\n  weir query 'FROM lake.products' --format xlsx > products.xlsx\n  weir query --language comprehension '[select p.name for p in lake.products]'"
    )]
    Query(query::Options),
    /// Type queries one after another
    #[command(after_help = "Examples:\n  weir shell\n  weir shell --server http://127.0.0.1:8080")]
    Shell(query::Reading),
    /// Run a saved .sql, .pql or .mql file
    #[command(after_help = "Examples:\n  weir exec revenue.mql @year=2026 --format csv")]
    Exec(query::Saved),
    /// Rebuild the outputs that their update policies say are due, children first
    #[command(after_help = "Examples:\n  weir refresh revenue.mql --dry-run")]
    Refresh(refresh::Options),
    /// Rebuild a script's output and those that it reads, whatever their policies
    #[command(after_help = "Examples:\n  weir update revenue.mql")]
    Update(refresh::Options),
    /// Run a templated query once for each row
    #[command(
        after_help = "Examples:\n  weir pipeline report.sql --rows clients.csv --dry-run\n  weir pipeline report.sql --from 'SELECT id FROM crm.clients'"
    )]
    Pipeline(pipeline::Options),
    /// Append a file to a stored table or, with keys, upsert it
    #[command(
        after_help = "Examples:\n  weir load orders orders.csv --keys id\n  weir load budget plan.xlsx --sheet 2027"
    )]
    Load(load::Options),
    /// Validate the project and try each connection
    Check,
    /// Make a token that a gateway with this project's auth.secret accepts
    #[command(after_help = "Examples:\n  weir token --role viewer --claim tenant=acme")]
    Token(token::Options),
    /// Print a script that lets a shell complete these commands
    #[command(after_help = "Examples:\n  source <(weir completions bash)")]
    Completions { shell: clap_complete::Shell },
}

async fn run(Cli { target, command }: Cli) -> Result<()> {
    match command {
        Command::Demo(addresses) => demo::run(&target.project, addresses).await,
        Command::Serve(options) => serve::run(target.settings()?, options).await,
        Command::Query(options) => query::run(target, options).await,
        Command::Shell(options) => shell::run(target, options).await,
        Command::Exec(options) => query::exec(target, options).await,
        Command::Refresh(options) => refresh::run(target, options, false).await,
        Command::Update(options) => refresh::run(target, options, true).await,
        Command::Pipeline(options) => pipeline::run(target, options).await,
        Command::Load(options) => load::run(target, options).await,
        Command::Check => check::run(target).await,
        Command::Token(options) => token::run(&target.settings()?, options),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "weir", &mut script);
            output::print_chunks(Box::pin(futures::stream::iter([Ok(script.into())]))).await
        }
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
    // There, Ctrl-C cancels a query.
    let is_shell = matches!(cli.command, Command::Shell(_));
    let outcome = tokio::runtime::Runtime::new().map_err(io_failure).and_then(|network| {
        let outcome = network.block_on(async {
            telemetry::init(service)?;
            tokio::select! {
                outcome = run(cli) => outcome.map(|()| ExitCode::SUCCESS),
                () = stop_signal(serves), if !is_shell => Ok(if serves { ExitCode::SUCCESS } else { INTERRUPTED.into() }),
            }
        });
        telemetry::finish();
        // Dropping the connections drops their queries, which are then cancelled in their sources.
        network.shutdown_background();
        runtime::finish();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        output::report(&error);
        ExitCode::FAILURE
    })
}
