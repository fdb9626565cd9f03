//! Reads the shell's lines, with a history and completion.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Context, Editor};
use weir_core::Result;
use weir_core::planner::Query;
use weir_pipeline::Executor;

use crate::io_failure;

const WORDS: &str = r"\sql \comprehension \mql \timing \format \set SELECT FROM WHERE GROUP ORDER HAVING LIMIT JOIN
    DISTINCT BETWEEN UNION WITH EXPLAIN ANALYZE DESCRIBE SHOW TABLES CREATE INSERT UPDATE DELETE PREDICT";
/// The columns come second, since a file's are known only once it has been read.
const NAMES: [&str; 2] = [
    "SELECT unnest([table_catalog || '.' || table_name, table_catalog || '.' || table_schema || '.' || table_name,
        CASE WHEN table_catalog = 'weir' THEN table_name END]) AS name FROM information_schema.tables",
    "SELECT DISTINCT column_name AS name FROM information_schema.columns",
];

#[derive(Clone)]
struct Words(Arc<Mutex<BTreeSet<String>>>);

impl Completer for Words {
    type Candidate = String;

    fn complete(&self, line: &str, end: usize, _: &Context) -> rustyline::Result<(usize, Vec<String>)> {
        let path = line[..end]
            .trim_end_matches(|letter: char| letter.is_alphanumeric() || "_.\\".contains(letter))
            .len();
        let matching = |start: usize| {
            let (typed, words) = (line[start..end].to_lowercase(), self.0.lock());
            let is_short = |word: &&String| word.matches('.').count() <= typed.matches('.').count().max(1);
            (
                start,
                words
                    .iter()
                    .filter(is_short)
                    .filter(|word| word.to_lowercase().starts_with(&typed))
                    .cloned()
                    .collect::<Vec<_>>(),
            )
        };
        // After an alias and its dot, only the column is completed.
        let column = line[path..end].rfind('.').map_or(path, |dot| path + dot + 1);
        Ok(Some(matching(path)).filter(|(_, found)| !found.is_empty()).unwrap_or_else(|| matching(column)))
    }
}

impl rustyline::hint::Hinter for Words {
    type Hint = String;
}
impl rustyline::highlight::Highlighter for Words {}
impl rustyline::validate::Validator for Words {}
impl rustyline::Helper for Words {}

pub(super) enum Input {
    Line(String),
    Interrupt,
    End,
}

pub(super) struct Prompt {
    editor: Arc<Mutex<Editor<Words, FileHistory>>>,
    words: Words,
    history: Option<PathBuf>,
}

impl Prompt {
    pub(super) fn new() -> Result<Self> {
        let config = Config::builder()
            .completion_type(CompletionType::List)
            .max_history_size(10_000)
            .map_err(io_failure)?;
        let mut editor = Editor::with_config(config.build()).map_err(io_failure)?;
        let words = Words(Arc::new(Mutex::new(WORDS.split_whitespace().map(String::from).collect())));
        editor.set_helper(Some(words.clone()));
        let state = std::env::var_os("XDG_STATE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        let state = state.filter(|folder| {
            std::io::IsTerminal::is_terminal(&std::io::stdin()) && std::fs::create_dir_all(folder).is_ok()
        });
        let history = state.map(|folder| folder.join("weir_history"));
        history.iter().for_each(|file| drop(editor.load_history(file)));
        Ok(Self { editor: Arc::new(editor.into()), words, history })
    }

    pub(super) fn learn_names(
        &self,
        executor: Arc<dyn Executor>,
    ) -> impl Future<Output = Result<()>> + use<> {
        let words = self.words.clone();
        async move {
            for sql in NAMES {
                let rows = weir_pipeline::rows_of(executor.execute(Query::sql(sql)).await?).await?;
                words.0.lock().extend(rows.iter().filter_map(|row| row["name"].as_str().map(String::from)));
            }
            Ok(())
        }
    }

    pub(super) async fn read(&mut self, sign: String) -> Result<Input> {
        let editor = self.editor.clone();
        match tokio::task::spawn_blocking(move || editor.lock().readline(&sign)).await.map_err(io_failure)? {
            Ok(line) => Ok(Input::Line(line)),
            Err(ReadlineError::Interrupted) => Ok(Input::Interrupt),
            Err(ReadlineError::Eof) => Ok(Input::End),
            Err(error) => Err(io_failure(error)),
        }
    }

    /// A history that can't be written does not stop the work.
    pub(super) fn remember(&mut self, text: &str) {
        let mut editor = self.editor.lock();
        let _ = editor.add_history_entry(text);
        self.history.iter().for_each(|file| drop(editor.append_history(file)));
    }
}
