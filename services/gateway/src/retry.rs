//! Runs a read again if a service was lost before the answer began.

use std::sync::Arc;

use weir_core::metrics::METRICS;
use weir_core::{Code, Error, Result};

use crate::Gateway;
use crate::answer::{Answer, Form};
use crate::cache::Question;

/// Each planner learns of a lost worker by itself.
const RETRIES: usize = 3;

fn is_lost_service(error: &Error) -> bool {
    error.code == Code::Unavailable && error.detail.contains("cluster.")
}

impl Gateway {
    pub(crate) async fn answer(self: &Arc<Self>, question: Question) -> Result<Answer> {
        let (arrived, port) =
            (question.freshness.arrived, if question.form == Form::Flight { "flight" } else { "rest" });
        let outcome = if self.settings.cluster.planner.is_some() {
            self.answer_with_retries(question).await
        } else {
            self.answer_once(question).await
        };
        METRICS.answer_seconds.of(port).observe(arrived.elapsed().as_secs_f64());
        match &outcome {
            Ok(answer) => {
                METRICS.cache.of(if answer.cache_status.starts_with("weir; hit") { "hit" } else { "miss" })
            }
            Err(error) => METRICS.errors.of(error.code.name()),
        }
        .inc();
        outcome
    }

    async fn answer_with_retries(self: &Arc<Self>, question: Question) -> Result<Answer> {
        let mut outcome = self.answer_once(question.clone()).await;
        for _ in 0..RETRIES {
            if !outcome.as_ref().is_err_and(is_lost_service) {
                break;
            }
            // A write may have been made although its reply was lost.
            match self.planner.describe(question.query.clone()).await {
                Ok(description) if !description.writes => {
                    METRICS.retries.inc();
                    outcome = self.answer_once(question.clone()).await;
                }
                Err(error) if is_lost_service(&error) => {}
                _ => break,
            }
        }
        outcome
    }
}
