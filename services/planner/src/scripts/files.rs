//! Finds and reads saved queries. None is outside the project or in one of its hidden folders.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use weir_core::connectors::Connection;
use weir_core::footprint::Dependency;
use weir_core::names::{HOME_ALIAS, HOME_CONNECTION};
use weir_core::planner::Language;
use weir_core::settings::read_optional;
use weir_core::{Code, Error, Result, Span};
use weir_mql::{Script, Syntax, line_and_column, matches_pattern};

use crate::saved;
use crate::session::Session;

pub(crate) const QUERIES_FOLDER: &str = "queries";

/// A script, and where it is from.
pub(crate) struct Source {
    /// Below the project folder. `None` for a text that came with a request.
    pub(super) file: Option<String>,
    pub(super) text: String,
    pub(super) script: Script,
}

fn located(mut error: Error, text: &str, offset: usize, file: Option<&str>) -> Error {
    let (line, column) = line_and_column(text, offset);
    error = error.at(Span::new(line, column));
    // An error from a script that this one reads keeps its own file.
    match file.filter(|_| !error.detail.split(": ").next().is_some_and(|start| start.ends_with(".mql"))) {
        Some(file) => error.within(file),
        None => error,
    }
}

impl Source {
    pub(super) fn name(&self) -> &str {
        self.file.as_deref().unwrap_or("the script")
    }

    /// Gives an error this file and, unless it has one, the place of `offset`.
    pub(crate) fn blame(&self, offset: usize) -> impl Fn(Error) -> Error + '_ {
        move |error| located(error, &self.text, offset, self.file.as_deref())
    }
}

/// The connections that a name or a pattern in a script means.
pub(super) fn matching<'a>(name: &str, connections: &'a [Connection]) -> Vec<&'a Connection> {
    let name = if name.eq_ignore_ascii_case(HOME_ALIAS) { HOME_CONNECTION } else { name };
    if let Some(exact) = connections.iter().find(|connection| connection.name == name) {
        return vec![exact];
    }
    let is_pattern = name.contains('*');
    let all = connections.iter().filter(|connection| {
        matches_pattern(name, &connection.name) && !(is_pattern && connection.name == HOME_CONNECTION)
    });
    all.take(if is_pattern { usize::MAX } else { 1 }).collect()
}

impl Session {
    /// The path is relative to the file `from` or, without one, to `queries/` or the project.
    pub(crate) fn read_saved(&self, path: &str, from: Option<&str>) -> Result<(String, String)> {
        Language::of_file(path)?;
        let project = &self.services.settings.project;
        let folders = match from {
            Some(file) => vec![project.join(file).parent().map_or_else(|| project.clone(), Path::to_owned)],
            None => vec![project.clone(), project.join(QUERIES_FOLDER)],
        };
        let outside = || Code::Forbidden.error(format!("{path} is outside the project"));
        let note = |place: &Path, text: Option<&str>| {
            self.reads.note_state(Dependency::Saved(place.to_string_lossy().into()), &saved::state(text))
        };
        let look =
            |place: PathBuf| place.canonicalize().inspect_err(|_| note(&place, None)).ok().zip(Some(place));
        let Some((found, place)) = folders.iter().find_map(|folder| look(folder.join(path))) else {
            // The same error for what exists outside and what doesn't.
            let depth = folders[0].components().count() - project.components().count();
            let leaves =
                Path::new(path).is_absolute() || path.split('/').filter(|part| *part == "..").count() > depth;
            return Err(if leaves {
                outside()
            } else {
                Code::NotFound.error(format!("there is no file {path}"))
            });
        };
        // Kubernetes mounts each file as a link into a folder whose name starts with two dots.
        let parts =
            found.strip_prefix(project).map_err(|_| outside())?.iter().map(|part| part.to_string_lossy());
        let file = parts.filter(|part| !part.starts_with("..")).collect::<Vec<_>>().join("/");
        if file.split('/').any(|part| part.starts_with('.')) || Language::of_file(&file).is_err() {
            return Err(outside());
        }
        let text = read_optional(&found)?.unwrap_or_default();
        note(&place, Some(&text));
        Ok((text, file))
    }

    pub(super) fn parse_script(
        &self,
        text: String,
        file: Option<String>,
        connections: &[Connection],
    ) -> Result<Arc<Source>> {
        let syntax = |name: &str| {
            matching(name, connections).first().map(|connection| Syntax::of_kind(&connection.kind))
        };
        match Script::parse(&text, &syntax) {
            Ok(script) => Ok(Arc::new(Source { file, text, script })),
            Err(weir_mql::Error { message, offset, unknown_connection }) => {
                let error = match unknown_connection {
                    Some(name) => Code::UnknownConnection.error(message).suggest(
                        &name,
                        connections
                            .iter()
                            .map(|known| known.name.as_str())
                            .filter(|known| self.may_see_connection(known)),
                    ),
                    None => Code::SyntaxError.error(message),
                };
                Err(located(error, &text, offset, file.as_deref()))
            }
        }
    }

    pub(super) async fn load_script(&self, path: &str, from: Option<&str>) -> Result<Arc<Source>> {
        let (text, file) = self.read_saved(path, from)?;
        if Language::of_file(&file)? != Language::Mql {
            return Err(Code::BadRequest.error(format!("{file} is not an .mql script")));
        }
        self.parse_script(text, Some(file), &self.connections().await?)
    }

    /// The files in `queries/`, as paths below the project.
    pub(crate) fn saved_paths(&self, extensions: &[&str]) -> Vec<String> {
        let (project, mut paths) = (&self.services.settings.project, Vec::new());
        find_files(&project.join(QUERIES_FOLDER), extensions, 8, &mut paths);
        paths.sort();
        paths.iter().filter_map(|path| Some(path.strip_prefix(project).ok()?.to_str()?.into())).collect()
    }

    /// Every script in `queries/`, but for templates.
    pub(super) async fn saved_scripts(&self) -> Result<Vec<Result<Arc<Source>>>> {
        let paths = self.saved_paths(&["mql"]);
        let connections = if paths.is_empty() { Vec::new() } else { self.connections().await? };
        let read = paths.iter().map(|path| self.read_saved(path, None));
        let scripts = read.filter(|read| !read.as_ref().is_ok_and(|(text, _)| is_template(text)));
        Ok(scripts
            .map(|read| read.and_then(|(text, file)| self.parse_script(text, Some(file), &connections)))
            .collect())
    }
}

/// Two braces before a name or a section. A Postgres array, such as `'{{1,2}}'`, has a digit or a quote there.
pub(crate) fn is_template(text: &str) -> bool {
    text.split("{{").skip(1).any(|rest| {
        rest.trim_start().starts_with(|first: char| first.is_alphabetic() || "#^_".contains(first))
    })
}

fn find_files(folder: &Path, extensions: &[&str], depth: usize, found: &mut Vec<PathBuf>) {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    for path in entries
        .filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'))
        .map(|entry| entry.path())
    {
        if path
            .extension()
            .is_some_and(|extension| extensions.iter().any(|known| extension.eq_ignore_ascii_case(known)))
        {
            found.push(path);
        } else if depth > 0 && path.is_dir() {
            find_files(&path, extensions, depth - 1, found);
        }
    }
}
