//! `.mql` scripts: compiled to the same plan as SQL, written to their outputs, and kept fresh.

mod build;
mod compile;
mod destination;
mod files;
mod graph;
mod native;
mod overview;
mod refresh;
mod scheduler;

use std::sync::Arc;

use weir_core::{Code, Result};
use weir_mql::Item;

pub(crate) use self::build::history;
use self::build::{Order, Trigger};
pub(crate) use self::files::{QUERIES_FOLDER, Source, is_template};
pub(crate) use self::scheduler::Scheduler;
use crate::session::Session;
use crate::sql::Parameters;
use crate::statement::Planned;
use crate::writes::Command;

impl Session {
    pub(crate) async fn plan_script(
        self: &Arc<Self>,
        text: String,
        file: Option<String>,
        parameters: &mut Parameters<'_>,
    ) -> Result<Planned> {
        let source = self.parse_script(text, file, &self.connections().await?)?;
        let params = parameters.for_script(source.parameters());
        let Some(destination) = self.destination(&source).await? else {
            self.reads
                .note(|footprint| footprint.max_age = footprint.max_age.or(source.script.policy.max_age));
            return Ok(Planned::Query(self.compile_script(&source, &params, &[]).await?));
        };
        if self.is_endpoint {
            if self.read_output(&destination).await?.is_none() {
                let error = Code::Conflict.error(format!("{} has not been built yet", destination.label));
                return Err(error.with_hint(format!("refresh {} first", source.name())));
            }
            return self.built_output(source, &destination, &params, &[]).await.map(Planned::Query);
        }
        self.require_destination(&destination).await?;
        let (session, graph) = (self.clone(), self.graph(source, &self.saved_scripts().await?).await?);
        Ok(Planned::Command(Command::Building(Box::pin(async move {
            let order = Order { trigger: Trigger::Exec, params, rebuilt_input: None };
            Ok(session.build(&graph, graph.root(), &order).await?.map_or(0, |built| built.rows))
        }))))
    }
}

impl Source {
    /// In the order of their first use.
    fn parameters(&self) -> Vec<String> {
        let mut names = Vec::new();
        for item in self.script.body.all_items() {
            if let Item::Parameter { name, .. } = item
                && !names.contains(name)
            {
                names.push(name.clone());
            }
        }
        names
    }
}
