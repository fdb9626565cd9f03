//! `weir refresh` and `weir update`.

use std::time::Duration;

use clap::Args;
use futures::TryStreamExt;
use serde_json::json;
use weir_core::planner::{Language, Query, Refresh};
use weir_core::{Result, runtime};

use crate::Target;
use crate::output::{Output, print};
use crate::query::{Run, execute};

#[derive(Args)]
pub(crate) struct Options {
    /// An .mql script
    file: String,
    /// Print the tree of scripts, and why each would run
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    run: Run,
}

pub(crate) async fn run(target: Target, Options { file, dry_run, run }: Options, force: bool) -> Result<()> {
    let text = json!({"refresh": Refresh { file: target.project_path(&file), force, dry_run }}).to_string();
    let spinner = indicatif::ProgressBar::new_spinner()
        .with_message(format!("refreshing {file}"))
        .with_finish(indicatif::ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(120));
    let rows =
        execute(target.executor()?, Query { text, language: Language::TableCall, ..run.query()? }).await?;
    if run.format != Output::Table {
        return print(rows, run.format).await;
    }
    let mut batches = runtime::offload(rows.batches);
    while let Some(batch) = batches.try_next().await? {
        for script in weir_pipeline::rows_of(batch.into()).await? {
            let text = |key: &str| script[key].as_str().unwrap_or_default();
            let indent = "  ".repeat(script["depth"].as_u64().filter(|_| dry_run).unwrap_or(0) as usize);
            let mut line = format!("{indent}{}: {}", text("script"), text("status"));
            if let Some(rows) = script["rows"].as_u64() {
                let unit = if rows == 1 { "row" } else { "rows" };
                line += &format!(" {} with {rows} {unit} in {} s", text("output"), script["seconds"]);
            }
            line.extend(script["reason"].as_str().map(|reason| format!(" ({reason})")));
            spinner.suspend(|| println!("{line}"));
        }
    }
    Ok(())
}
