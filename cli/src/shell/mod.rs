//! `weir shell`.

mod prompt;

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Instant;

use clap::ValueEnum;
use weir_core::planner::{Language, Query};
use weir_core::{Code, Result, runtime};
use weir_mql::Syntax;
use weir_pipeline::Executor;

use self::prompt::{Input, Prompt};
use crate::Target;
use crate::output::{Output, report};
use crate::query::Reading;

const HELP: &str = r"A query ends at a semicolon or an empty line, and a comprehension also where its brackets close.
Tab completes, Ctrl-R searches the history, Ctrl-C cancels, and Ctrl-D leaves.

  \sql  \comprehension  \mql   switch the language
  \d [TABLE]                   list the tables, or one table's columns
  \set NAME=VALUE              give a parameter its value
  \format FORMAT               table, json, ndjson or csv
  \timing                      stop or start showing how long each query took
  \q                           leave";

struct Shell {
    executor: Arc<dyn Executor>,
    options: Reading,
    shows_timing: bool,
}

/// How much of `text` is its first query, if that is whole.
fn first_query(text: &str, language: Language) -> Option<usize> {
    let is_python = language == Language::Comprehension;
    // It fails while a quote or a comment is open.
    let tokens = weir_mql::tokens(text, if is_python { Syntax::Comprehension } else { Syntax::Weir }).ok()?;
    let mut depth = 0;
    for token in &tokens {
        depth += i32::from(token.is_any(&["(", "[", "{"])) - i32::from(token.is_any(&[")", "]", "}"]));
        if token.is(";") && (depth <= 0 || language == Language::Sql) {
            return Some(token.offset + 1);
        }
    }
    (text.ends_with("\n\n") || is_python && depth <= 0).then_some(text.len())
}

impl Shell {
    async fn run(&self, text: &str, language: Language) -> Result<()> {
        let text = text.trim().trim_end_matches(';');
        if weir_mql::tokens(text, Syntax::Weir)
            .is_ok_and(|tokens| tokens.iter().all(weir_mql::Token::is_blank))
        {
            return Ok(());
        }
        let (started, query) =
            (Instant::now(), Query { text: text.into(), language, ..self.options.run.query()? });
        tokio::select! {
            outcome = crate::query::show(self.executor.clone(), query, self.options.run.format) => outcome?,
            _ = tokio::signal::ctrl_c() => return Err(Code::Cancelled.error("the query was cancelled")),
        }
        if self.shows_timing {
            eprintln!("{:.1?}", started.elapsed());
        }
        Ok(())
    }

    async fn command(&mut self, name: &str, argument: &str) -> Result<()> {
        match (name, argument) {
            ("?" | "help", _) => eprintln!("{HELP}"),
            ("d", "") => self.run("SHOW TABLES", Language::Sql).await?,
            ("d", table) => self.run(&format!("DESCRIBE {table}"), Language::Sql).await?,
            ("timing", _) => self.shows_timing = argument == "on" || argument != "off" && !self.shows_timing,
            ("format", format) => {
                self.options.run.format =
                    Output::from_str(format, true).map_err(|error| Code::BadRequest.error(error))?
            }
            ("set", pair) => self.options.run.set(pair)?,
            (language, "") if let Ok(language) = language.parse() => self.options.language = language,
            _ => {
                return Err(Code::BadRequest
                    .error(format!("unknown command \\{name}"))
                    .with_hint(r"\? lists them"));
            }
        }
        Ok(())
    }
}

/// Input that is not typed stops at its first error.
pub(crate) async fn run(target: Target, options: Reading) -> Result<()> {
    let is_typed = std::io::stdin().is_terminal();
    let mut shell = Shell { executor: target.executor()?, options, shows_timing: is_typed };
    let mut prompt = Prompt::new()?;
    let _learning = is_typed.then(|| runtime::run(prompt.learn_names(shell.executor.clone())));
    if is_typed {
        eprintln!(r"Weir {}. \? gives help.", env!("CARGO_PKG_VERSION"));
    }
    let (mut text, mut has_ended) = (String::new(), false);
    while !has_ended {
        let language = shell.options.language;
        let sign = if text.is_empty() { language.name().into() } else { ".".repeat(language.name().len()) };
        let mut outcome = Ok(());
        match &prompt.read(format!("{sign}> ")).await? {
            Input::Interrupt => text.clear(),
            Input::End if is_typed => break,
            Input::End => has_ended = true,
            Input::Line(line)
                if text.is_empty()
                    && let Some(command) = line.trim().strip_prefix('\\') =>
            {
                prompt.remember(line);
                match command.split_once(' ').unwrap_or((command, "")) {
                    ("q" | "quit", _) => break,
                    (name, argument) => outcome = shell.command(name, argument.trim()).await,
                }
            }
            Input::Line(line) => text.extend([line, "\n"]),
        }
        while outcome.is_ok()
            && let Some(length) =
                first_query(&text, language).or(has_ended.then_some(text.len())).filter(|length| *length > 0)
        {
            let query: String = text.drain(..length).collect();
            prompt.remember(query.trim());
            outcome = shell.run(&query, language).await;
        }
        if text.trim().is_empty() || outcome.is_err() {
            text.clear();
        }
        if is_typed { outcome.unwrap_or_else(|error| report(&error)) } else { outcome? }
    }
    Ok(())
}
