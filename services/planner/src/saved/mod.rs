//! Saved queries as endpoints. A file is read each time, so a change holds from the next request on.

mod declarations;

use weir_core::planner::{Endpoint, Language, Query};
use weir_core::{Code, Result, stable_hash};

use self::declarations::Declarations;
use crate::access::forbidden;
use crate::scripts::{QUERIES_FOLDER, is_template};
use crate::session::Session;

const EXTENSIONS: [&str; 3] = ["sql", "pql", "mql"];

/// Of a file's text, or of its absence.
pub(crate) fn state(text: Option<&str>) -> String {
    text.map(|text| format!("{:x}", stable_hash(text.trim_start_matches('\u{feff}')))).unwrap_or_default()
}

fn endpoint_name(path: &str) -> Option<&str> {
    Some(path.strip_prefix(QUERIES_FOLDER)?.strip_prefix('/')?.rsplit_once('.')?.0)
}

impl Session {
    /// Where the query names a saved one, it gets that one's text, and the parameters that it declares.
    pub(crate) fn with_saved_text(&self, query: &Query) -> Result<Query> {
        let (text, file) = match (&query.endpoint, &query.file) {
            (Some(call), _) => self.endpoint(&call.name)?,
            (None, Some(path)) if query.text.is_empty() => {
                self.require_ad_hoc()?;
                let (text, file) = self.read_saved(path, None)?;
                self.require_endpoint(endpoint_name(&file).unwrap_or(&file)).map(|()| (text, file))?
            }
            _ => return self.require_ad_hoc().map(|()| query.clone()),
        };
        let (language, declared) = (Language::of_file(&file)?, Declarations::parse(&text, &file)?);
        self.reads.note(|footprint| {
            (footprint.max_age, footprint.stale_while_revalidate) =
                (declared.max_age, declared.stale_while_revalidate);
        });
        let params = match &query.endpoint {
            Some(call) => declared.bind_url(&call.values, language == Language::Mql),
            None => declared.complete(&query.params),
        }?;
        Ok(Query { text, file: Some(file), language, params, ..query.clone() })
    }

    fn require_endpoint(&self, name: &str) -> Result<()> {
        if self.may_run(name) { Ok(()) } else { Err(forbidden(format!("run the saved query {name}"))) }
    }

    /// The text and the path of the one file that has this name.
    fn endpoint(&self, name: &str) -> Result<(String, String)> {
        let missing = || Code::NotFound.error(format!("there is no endpoint {name}"));
        if name.split('/').any(|part| part.is_empty() || part.starts_with('.')) {
            return Err(missing());
        }
        self.require_endpoint(name)?;
        let mut found = Vec::new();
        for extension in EXTENSIONS {
            match self.read_saved(&format!("{name}.{extension}"), Some(&format!("{QUERIES_FOLDER}/_"))) {
                Err(error) if error.code == Code::NotFound => {}
                read => found.push(read?),
            }
        }
        if let [(_, first), (_, second), ..] = &found[..] {
            return Err(Code::Conflict.error(format!("the endpoint {name} could mean {first} or {second}")));
        }
        found.pop().filter(|(text, file)| !is_template(text) || file.ends_with(".pql")).ok_or_else(missing)
    }

    /// Those that the caller may run.
    pub(crate) fn endpoints(&self) -> Vec<Endpoint> {
        let mut names: Vec<_> = self
            .saved_paths(&EXTENSIONS)
            .iter()
            .filter_map(|path| endpoint_name(path).map(String::from))
            .collect();
        names.sort();
        names.dedup();
        let describe = |name: String| {
            let read = self
                .endpoint(&name)
                .and_then(|(text, file)| Ok((Language::of_file(&file)?, Declarations::parse(&text, &file)?)));
            match read {
                Ok((language, Declarations { description, parameters, .. })) => {
                    Some(Endpoint { name, language, description, parameters, error: None })
                }
                Err(error) if matches!(error.code, Code::NotFound | Code::Forbidden) => None,
                Err(error) => Some(Endpoint { name, error: Some(error), ..Endpoint::default() }),
            }
        };
        names.into_iter().filter_map(describe).collect()
    }
}
