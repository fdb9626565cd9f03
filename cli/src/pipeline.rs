//! `weir pipeline`.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use clap::Args;
use futures::{StreamExt, stream};
use serde_json::Value;
use weir_core::planner::{Language, Query};
use weir_core::settings::read_optional;
use weir_core::{Code, Result, runtime};
use weir_formats::Format;
use weir_formats::read::{FileKind, Input, read_file};
use weir_formats::write::Numbers;
use weir_pipeline::{Pipeline, rows_of};

use crate::Target;
use crate::output::{Output, print, print_chunks};
use crate::query::Run;

#[derive(Args)]
pub(crate) struct Options {
    /// A .sql, .pql or .mql file with Mustache tags, or such a text itself
    template: String,
    /// A JSON, CSV or Parquet file of rows
    #[arg(long, value_name = "FILE", required_unless_present = "from", conflicts_with = "from")]
    rows: Option<PathBuf>,
    /// A query for the rows, in SQL or with fragments
    #[arg(long, value_name = "QUERY")]
    from: Option<String>,
    /// The template's language, if its file's extension does not tell
    #[arg(long)]
    language: Option<Language>,
    /// Print each row's query instead of running it
    #[arg(long)]
    dry_run: bool,
    /// Go on after a row fails
    #[arg(long)]
    keep_going: bool,
    /// How many rows run at once
    #[arg(long, default_value = "1")]
    parallel: NonZero<usize>,
    #[command(flatten)]
    run: Run,
}

fn template(target: &Target, options: &Options) -> Result<Query> {
    let name = &options.template;
    let mut query =
        Query { text: name.clone(), language: options.language.unwrap_or_default(), ..options.run.query()? };
    let places = [PathBuf::new(), target.project.clone(), target.project.join("queries")]
        .map(|folder| folder.join(name));
    match places.iter().find(|path| path.is_file()) {
        Some(path) => {
            query.text = read_optional(path)?.unwrap_or_default();
            query.language = options
                .language
                .or(Language::of_file(name.trim_end_matches(".mustache")).ok())
                .unwrap_or_default();
            query.file = Some(target.project_path(&path.to_string_lossy()));
        }
        None if !name.contains(char::is_whitespace) => {
            return Err(Code::NotFound.error(format!("there is no file {name}")));
        }
        None => {}
    }
    Ok(query)
}

/// JSON is taken as it is, since its rows need not agree in their types.
async fn rows_in(path: &Path) -> Result<Vec<Value>> {
    let name = path.display().to_string();
    let (_, kind) = FileKind::of_name(&name)
        .ok_or_else(|| Code::BadRequest.error(format!("the format of {name} is unknown")))?;
    let file = std::fs::File::open(path).map_err(|error| Code::NotFound.error(error).within(&name))?;
    if !matches!(kind.format, Format::Json | Format::Ndjson) {
        let rows = read_file(file, kind, Default::default(), arrow::datatypes::Schema::empty().into()).await;
        return rows_of(rows.map_err(|error| error.within(&name))?.0).await;
    }
    let text = std::io::read_to_string(Input::of_file(file, kind).text(&Default::default())?)
        .map_err(|error| Code::InvalidValue.error(error).within(&name))?;
    let values = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'))
        .into_iter()
        .collect::<Result<Vec<Value>, _>>();
    let values = values.map_err(|error| Code::InvalidValue.error(error).within(&name))?;
    Ok(values
        .into_iter()
        .flat_map(|value| if let Value::Array(rows) = value { rows } else { vec![value] })
        .collect())
}

pub(crate) async fn run(target: Target, options: Options) -> Result<()> {
    let (query, executor, format) = (template(&target, &options)?, target.executor()?, options.run.format);
    let Options { rows, from, dry_run, keep_going, parallel, .. } = options;
    if matches!(format, Output::Arrow | Output::Parquet | Output::Xlsx) {
        return Err(Code::BadRequest
            .error("a pipeline has a result for each row, which one file of that format can't hold"));
    }
    let runs = runtime::run(async move {
        let rows = match rows {
            Some(path) => rows_in(&path).await?,
            None => {
                rows_of(
                    executor
                        .execute(Query {
                            text: from.unwrap_or_default(),
                            file: None,
                            language: Language::Mql,
                            ..query.clone()
                        })
                        .await?,
                )
                .await?
            }
        };
        Pipeline { query, dry_run, keep_going, parallel }.run(rows, executor).await
    });
    let failures = Arc::new(AtomicUsize::new(0));
    let (counter, bar) = (failures.clone(), crate::output::progress(None, "{human_pos} rows"));
    let mut runs = runs
        .await?
        .inspect(move |run| {
            // On a terminal, the results themselves show how far it is.
            if !std::io::IsTerminal::is_terminal(&std::io::stdout()) {
                bar.inc(1);
            }
            if let Err(error) = &run.result {
                counter.fetch_add(1, Ordering::Relaxed);
                bar.suspend(|| eprintln!("row {}: {error}", run.row));
            }
        })
        .boxed();
    if format == Output::Json {
        print_chunks(weir_pipeline::json(runs, Numbers::Auto).chain(stream::iter([Ok("\n".into())])).boxed())
            .await?;
    } else {
        while let Some(run) = runs.next().await {
            match run.result {
                Ok(Some(rows)) => print(rows, format).await?,
                Ok(None) => println!("-- row {}\n{}", run.row, run.query.unwrap_or_default().trim()),
                Err(_) => {}
            }
        }
    }
    match failures.load(Ordering::Relaxed) {
        0 => Ok(()),
        count => Err(Code::InvalidQuery.error(format!("{count} of the rows failed"))),
    }
}
