//! The audit log: a line of JSON for each call. It holds no query text and no value, which could be secrets.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::Serialize;
use weir_core::footprint::Footprint;
use weir_core::planner::Caller;
use weir_core::settings::Settings;
use weir_core::{Code, Error, Result};

const WRITE_INTERVAL: Duration = Duration::from_millis(20);
/// Past this, calls are refused, and not left out of the log.
const MAX_UNWRITTEN_BYTES: usize = 64 << 20;

#[derive(Default, Serialize)]
pub(crate) struct Event<'a> {
    pub(crate) action: &'a str,
    /// Of the saved query, the table or the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) read: Option<&'a BTreeSet<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) written: Option<&'a BTreeSet<String>>,
    pub(crate) cached: bool,
    #[serde(skip)]
    pub(crate) error: Option<&'a Error>,
}

impl<'a> Event<'a> {
    pub(crate) fn new(action: &'a str, name: Option<&'a str>) -> Self {
        Self { action, name, ..Self::default() }
    }

    pub(crate) fn query(name: Option<&'a str>, footprint: Option<&'a Footprint>) -> Self {
        let written = footprint.map(|footprint| &footprint.written).filter(|tables| !tables.is_empty());
        Self { read: footprint.map(|footprint| &footprint.read), written, ..Self::new("query", name) }
    }
}

#[derive(Serialize)]
struct Line<'a> {
    audit: humantime_serde::Serde<SystemTime>,
    subject: Option<&'a str>,
    roles: Option<&'a [String]>,
    #[serde(flatten)]
    event: &'a Event<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Code>,
    /// Only of a refusal, which names tables and no values.
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace_id: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Audit(Arc<Log>);

struct Log {
    unwritten: Mutex<Vec<u8>>,
    output: Mutex<Box<dyn Write + Send>>,
}

impl Log {
    fn write(&self) {
        let mut output = self.output.lock();
        let lines = std::mem::take(&mut *self.unwritten.lock());
        if output.write_all(&lines).is_err() {
            self.unwritten.lock().splice(..0, lines);
        }
    }
}

impl Audit {
    pub(crate) fn open(settings: &Settings) -> Result<Option<Self>> {
        let default = if settings.auth.is_some() { "stderr" } else { "off" };
        let output: Box<dyn Write + Send> = match settings.audit.log.as_deref().unwrap_or(default) {
            "off" => return Ok(None),
            "stderr" => Box::new(std::io::stderr()),
            file => {
                let opened =
                    std::fs::File::options().create(true).append(true).open(settings.project.join(file));
                Box::new(opened.map_err(|error| {
                    Code::InvalidSettings.error(format!("audit.log: can't open {file}: {error}"))
                })?)
            }
        };
        Ok(Some(Self(Arc::new(Log { unwritten: Mutex::default(), output: Mutex::new(output) }))))
    }

    pub(crate) fn record(&self, Caller { identity, .. }: &Caller, event: Event) -> Result<()> {
        let line = Line {
            audit: SystemTime::now().into(),
            subject: identity.as_ref().map(|identity| identity.subject.as_str()),
            roles: identity.as_ref().map(|identity| identity.roles.as_slice()),
            error: event.error.map(|error| error.code),
            detail: event
                .error
                .filter(|error| error.code == Code::Forbidden)
                .map(|error| error.detail.as_str()),
            event: &event,
            trace_id: weir_core::telemetry::trace_id(),
        };
        let mut bytes = Vec::with_capacity(256);
        serde_json::to_writer(&mut bytes, &line).map_err(|error| Code::Internal.error(error))?;
        bytes.push(b'\n');
        let mut unwritten = self.0.unwritten.lock();
        if unwritten.len() > MAX_UNWRITTEN_BYTES {
            return Err(Code::Unavailable.error("the audit log can't be written"));
        }
        unwritten.extend_from_slice(&bytes);
        Ok(())
    }

    /// Writes for as long as it is awaited, and once more when it is dropped.
    pub(crate) async fn keep_writing(&self) {
        struct LastWrite<'a>(&'a Log);

        impl Drop for LastWrite<'_> {
            fn drop(&mut self) {
                self.0.write();
            }
        }

        let _last = LastWrite(&self.0);
        loop {
            tokio::time::sleep(WRITE_INTERVAL).await;
            if !self.0.unwritten.lock().is_empty() {
                let log = self.0.clone();
                let _ = tokio::task::spawn_blocking(move || log.write()).await;
            }
        }
    }
}
