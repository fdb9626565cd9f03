//! Models by name and version. The catalog has their cards, and the ml service their files.

mod predict;
mod statements;

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weir_catalog::{Routine, RoutineKind};
use weir_core::footprint::Dependency;
use weir_core::ml::Card;
use weir_core::names::{HOME_CONNECTION, HOME_SCHEMA, TableName};
use weir_core::storage::check_name;
use weir_core::{Code, Result, runtime, types};

pub(crate) use self::predict::Request;
use crate::access::forbidden;
use crate::functions::{Body, Origin, Scalar};
use crate::session::Session;

/// Part of the catalog's format.
#[derive(Serialize, Deserialize)]
pub(crate) struct Model {
    name: String,
    #[serde(skip)]
    version: i64,
    /// In milliseconds since 1970.
    created: i64,
    /// The tables that it learnt from. A model can give their rows away, as a copy does.
    origins: BTreeSet<TableName>,
    card: Card,
}

/// Without the built-in connection and its default schema.
fn short_name(name: &str) -> &str {
    [HOME_CONNECTION, HOME_SCHEMA].iter().fold(name, |name, prefix| {
        name.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('.')).unwrap_or(name)
    })
}

impl Model {
    fn read((version, details): Routine) -> Result<Self> {
        serde_json::from_str(&details)
            .map(|model| Self { version, ..model })
            .map_err(|error| Code::Internal.error(error))
    }

    fn created(&self) -> String {
        chrono::DateTime::from_timestamp_millis(self.created)
            .unwrap_or_default()
            .to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
    }

    fn report(&self) -> Value {
        let Card { class, parameters, inputs, outputs, training_rows, score, importances, .. } = &self.card;
        let importances: serde_json::Map<_, _> = inputs
            .fields()
            .iter()
            .zip(importances)
            .map(|(field, share)| (field.name().clone(), json!(share)))
            .collect();
        json!({
            "name": self.name,
            "version": self.version,
            "model_class": class,
            "created_at": self.created(),
            "parameters": parameters,
            "features": types::columns_json(inputs),
            "outputs": types::columns_json(outputs),
            "training_rows": training_rows,
            "metric": score.as_ref().map(|score| &score.metric),
            "validation_score": score.as_ref().map(|score| score.value),
            "importances": importances,
        })
    }

    /// It keeps to this version, whatever happens to the model.
    pub(crate) async fn function(&self, session: &Session, with_probabilities: bool) -> Result<Scalar> {
        let outputs = self
            .card
            .outputs
            .fields()
            .iter()
            .take(if with_probabilities { usize::MAX } else { 1 })
            .cloned()
            .collect();
        let body = Body::Model(session.services.ml.open(&self.card.file).await?, outputs);
        let origin = Origin::Model { name: self.name.clone(), version: self.version, with_probabilities };
        Ok(Scalar::new(
            &format!("model {} v{}", self.name, self.version),
            origin,
            self.card.inputs.clone(),
            body,
        ))
    }
}

impl Session {
    async fn find_model(&self, name: &str, version: Option<i64>) -> Result<Option<Model>> {
        self.services.catalog.routine(RoutineKind::Model, name, version).await?.map(Model::read).transpose()
    }

    /// Those that the caller may use.
    async fn models(&self) -> Result<Vec<Model>> {
        let all = self
            .services
            .catalog
            .routines(RoutineKind::Model)
            .await?
            .into_iter()
            .map(Model::read)
            .collect::<Result<Vec<_>>>()?;
        Ok(all.into_iter().filter(|model| self.may_use_model(&model.name, &model.origins)).collect())
    }

    pub(crate) async fn model(&self, name: &str, version: Option<i64>) -> Result<Model> {
        let name = short_name(name);
        let newest = self.services.catalog.routine(RoutineKind::Model, name, None).await?;
        self.reads.note_state(Dependency::Model(name.into()), &crate::reads::routine_state(newest.as_ref()));
        let found = if version.is_some() {
            self.find_model(name, version).await?
        } else {
            newest.map(Model::read).transpose()?
        };
        if !self.is_endpoint
            && !self.may_use_model(name, found.as_ref().map_or(&BTreeSet::new(), |model| &model.origins))
        {
            return Err(forbidden(format!("use the model {name}")));
        }
        let Some(model) = found else {
            let (others, version) = (
                self.models().await?,
                version.map(|version| format!(" of version {version}")).unwrap_or_default(),
            );
            return Err(Code::NotFound
                .error(format!("unknown model {name}{version}"))
                .suggest(name, others.iter().map(|model| model.name.as_str())));
        };
        self.reads.note_table(&TableName::new(HOME_CONNECTION, "models", &model.name), &model.origins);
        Ok(model)
    }

    /// Returns whether it exists.
    async fn require_model_write(&self, name: &str) -> Result<bool> {
        name.split('.').try_for_each(check_name)?;
        let found = self.find_model(name, None).await?;
        self.require_write(&crate::access::Subject::new_stored(&TableName::new(
            HOME_CONNECTION,
            HOME_SCHEMA,
            name,
        )))?;
        let may = self.may_use_model(name, found.as_ref().map_or(&BTreeSet::new(), |model| &model.origins));
        if may { Ok(found.is_some()) } else { Err(forbidden(format!("change the model {name}"))) }
    }

    /// Once it starts, it ends, so that no file is left without its card.
    async fn add_model(self: &Arc<Self>, name: &str, card: Card, may_exist: bool) -> Result<Value> {
        let origins = self.reads.origins(&TableName::new("", "", ""));
        let (services, model) = (
            self.services.clone(),
            Model { name: name.into(), version: 0, created: (self.services.clock)(), origins, card },
        );
        runtime::shield(async move {
            match services
                .catalog
                .add_routine(RoutineKind::Model, &model.name, &json!(model).to_string(), may_exist)
                .await
            {
                Err(error) if error.code == Code::AlreadyExists => {
                    services.ml.remove(&model.card.file).await.and(Err(error))
                }
                outcome => outcome.map(|version| Model { version, ..model }.report()),
            }
        })
        .await
    }

    pub(crate) async fn import_model(
        self: &Arc<Self>,
        name: &str,
        file: Bytes,
        columns: Option<Vec<String>>,
    ) -> Result<Value> {
        self.require_model_write(short_name(name)).await?;
        self.add_model(short_name(name), self.services.ml.import(file, columns).await?, true).await
    }

    pub(crate) async fn drop_model(&self, name: &str) -> Result<bool> {
        self.require_model_write(short_name(name)).await?;
        let versions = self.services.catalog.drop_routine(RoutineKind::Model, short_name(name)).await?;
        for version in versions.iter().cloned() {
            self.services.ml.remove(&Model::read(version)?.card.file).await?;
        }
        Ok(!versions.is_empty())
    }

    pub(crate) async fn report_models(&self) -> Result<Value> {
        Ok(json!({"models": self.models().await?.iter().map(Model::report).collect::<Value>()}))
    }

    pub(crate) async fn report_model(&self, name: &str) -> Result<Value> {
        Ok(self.model(name, None).await?.report())
    }
}
