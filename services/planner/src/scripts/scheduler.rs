//! Keeps each saved script that has a MAX_AGE within it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use weir_core::{Params, Result};

use super::build::{Order, Trigger};
use crate::Services;
use crate::session::{Purpose, Session};

pub(super) const TICK: Duration = Duration::from_secs(1);

pub(crate) struct Scheduler {
    services: Arc<Services>,
    /// The scripts under way. A slow one holds up no other.
    running: HashSet<String>,
    /// The last fault of each, which is logged once and not at every tick.
    faults: HashMap<String, String>,
}

type Job = BoxFuture<'static, (String, Result<()>)>;

impl Scheduler {
    pub(crate) fn new(services: Arc<Services>) -> Self {
        Self { services, running: HashSet::new(), faults: HashMap::new() }
    }

    pub(crate) async fn run(mut self) -> Result<()> {
        let (mut jobs, mut ticks) = (FuturesUnordered::new(), tokio::time::interval(TICK));
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = ticks.tick() => jobs.extend(self.jobs().await),
                Some((script, outcome)) = jobs.next() => self.end(script, outcome),
            }
        }
    }

    /// One tick, and all that it starts.
    pub(crate) async fn run_once(mut self) {
        for (script, outcome) in join_all(self.jobs().await).await {
            self.end(script, outcome);
        }
    }

    fn end(&mut self, script: String, outcome: Result<()>) {
        self.running.remove(&script);
        match outcome.map_err(|error| error.to_string()) {
            Ok(()) => drop(self.faults.remove(&script)),
            Err(fault) if self.faults.get(&script) == Some(&fault) => {}
            Err(fault) => {
                tracing::warn!("the scheduler can't refresh {fault}");
                self.faults.insert(script, fault);
            }
        }
    }

    async fn jobs(&mut self) -> Vec<Job> {
        let session = Session::new(self.services.clone(), crate::session::own_caller(), Purpose::Run);
        let saved = Arc::new(session.saved_scripts().await.unwrap_or_else(|error| vec![Err(error)]));
        let mut jobs: Vec<Job> = Vec::new();
        for script in saved.iter() {
            let source = match script {
                Ok(source)
                    if source.script.policy.max_age.is_some()
                        && self.running.insert(source.name().into()) =>
                {
                    source.clone()
                }
                Ok(_) => continue,
                Err(error) => {
                    self.end(error.to_string(), Err(error.clone()));
                    continue;
                }
            };
            let (session, saved, name) = (session.clone(), saved.clone(), source.name().to_owned());
            let job = weir_core::runtime::run(async move {
                let graph = Arc::new(session.graph(source, &saved).await?);
                let order =
                    Order { trigger: Trigger::Scheduler, params: Params::default(), rebuilt_input: None };
                join_all(session.outcomes(&graph, &order, false))
                    .await
                    .into_iter()
                    .find_map(|outcome| outcome.error)
                    .map_or(Ok(()), Err)
            });
            jobs.push(job.map(|outcome| (name, outcome)).boxed());
        }
        jobs
    }
}
