//! CREATE, SHOW, DESCRIBE and EXPORT of models, and CREATE EXPERIMENT.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::Query;
use futures::{FutureExt, stream};
use serde_json::{Map, Value};
use weir_core::ml::{MAX_MODEL_BYTES, Training, Trial};
use weir_core::settings::{CONNECTIONS_FILE, SETTINGS_FILE};
use weir_core::{Code, Result, Rows, runtime};

use super::{Model, short_name};
use crate::information_schema::{batch, texts};
use crate::session::Session;
use crate::sql::Parameters;
use crate::statement::Planned;
use crate::syntax::{IfTaken, Options};
use crate::writes::Command;

const DEFAULT_FOLDS: usize = 5;

fn training(mut options: Options, is_experiment: bool) -> Result<Training> {
    options.pass_over(&["wrap_predict", "wrap_fit"])?;
    let (mut grid, mut folds) = (Vec::new(), None);
    if is_experiment {
        if let Some(class) =
            options.take::<String>("experiment_class")?.filter(|class| !class.ends_with("GridSearchCV"))
        {
            return Err(Code::Unsupported
                .error(format!("unknown experiment_class {class}"))
                .with_hint("use GridSearchCV"));
        }
        let tuned = options
            .take::<Map<_, _>>("tune_parameters")?
            .ok_or_else(|| Code::InvalidQuery.error("the option tune_parameters is missing"))?;
        grid = tuned
            .into_iter()
            .map(|(name, values)| {
                (name, if let Value::Array(values) = values { values } else { vec![values] })
            })
            .collect();
        folds = Some(options.take("cv")?.unwrap_or(DEFAULT_FOLDS));
    }
    Ok(Training {
        class: options.require("model_class")?,
        target: options.take("target_column")?,
        parameters: options.unread,
        grid,
        folds,
    })
}

fn floats(values: impl Iterator<Item = Option<f64>>) -> ArrayRef {
    Arc::new(values.collect::<Float64Array>())
}

/// The best first.
fn scores(mut trials: Vec<Trial>, tuned: &[String]) -> Result<RecordBatch> {
    trials.sort_by(|a, b| b.score.value.total_cmp(&a.score.value));
    let parameters = |trial: &Trial| {
        Value::from_iter(tuned.iter().map(|name| (name.clone(), trial.parameters[name].clone()))).to_string()
    };
    batch([
        ("rank", Arc::new(Int64Array::from_iter_values(1..=trials.len() as i64))),
        ("parameters", texts(&trials.iter().map(parameters).collect::<Vec<_>>(), |text| text)),
        ("metric", texts(&trials, |trial| &trial.score.metric)),
        ("mean_score", floats(trials.iter().map(|trial| Some(trial.score.value)))),
        ("std_score", floats(trials.iter().map(|trial| Some(trial.deviation)))),
    ])
}

/// With `in_detail`, also what is too wide for a list.
fn table(models: &[Model], in_detail: bool) -> Result<LogicalPlan> {
    let reports: Vec<_> = models.iter().map(Model::report).collect();
    let json = |key: &str| {
        texts(&reports.iter().map(|report| report[key].to_string()).collect::<Vec<_>>(), |text| text)
    };
    let text = |key: &str| {
        Arc::new(reports.iter().map(|report| report[key].as_str()).collect::<arrow::array::StringArray>())
    };
    let integer =
        |key: &str| Arc::new(reports.iter().map(|report| report[key].as_i64()).collect::<Int64Array>());
    let all = batch([
        ("model_name", text("name")),
        ("version", integer("version")),
        ("model_class", text("model_class")),
        ("created_at", arrow::compute::cast(text("created_at").as_ref(), &weir_core::types::instant())?),
        ("metric", text("metric")),
        ("validation_score", floats(reports.iter().map(|report| report["validation_score"].as_f64()))),
        ("training_rows", integer("training_rows")),
        ("parameters", json("parameters")),
        ("features", json("features")),
        ("outputs", json("outputs")),
        ("importances", json("importances")),
    ])?;
    crate::show::rows(if in_detail { all } else { all.project(&[0, 1, 2, 3, 4, 5])? })
}

impl Session {
    /// Inside the project, and neither hidden nor one of its settings. It need not exist.
    fn project_file(&self, location: &str) -> Result<PathBuf> {
        self.require_admin("name a location")?;
        let project = &self.services.settings.project;
        let path = project.join(location.trim_start_matches("file://"));
        let real = path
            .ancestors()
            .find_map(|above| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?)))
            .unwrap_or_default();
        let is_open = |part: Component| matches!(part, Component::Normal(name) if !name.to_string_lossy().starts_with('.'));
        match real.strip_prefix(project).ok().filter(|rest| {
            rest.components().all(is_open) && !location.trim_start_matches("file://").contains("://")
        }) {
            Some(rest)
                if [CONNECTIONS_FILE, SETTINGS_FILE, ""].iter().all(|private| rest != Path::new(private)) =>
            {
                Ok(project.join(rest).components().collect())
            }
            _ => Err(Code::Forbidden.error(format!("{location} is not a data file in the project"))),
        }
    }

    fn import(self: &Arc<Self>, name: String, may_exist: bool, mut options: Options) -> Result<Command> {
        let hint = |error: weir_core::Error| error.with_hint("to train a model, add AS (query)");
        let (location, columns) =
            (options.require("location").map_err(hint)?, options.names("training_columns")?);
        options.pass_over(&["format", "wrap_predict", "wrap_fit"])?;
        options.finish()?;
        let (session, path) = (self.clone(), self.project_file(&location)?);
        let read = move || {
            let unreadable = |error| Code::InvalidQuery.error(format!("can't read {location}: {error}"));
            if path.metadata().map_err(unreadable)?.len() > MAX_MODEL_BYTES as u64 {
                return Err(Code::TooLarge.error(format!("{location} is larger than 256 MB")));
            }
            std::fs::read(&path).map_err(unreadable)
        };
        Ok(Command::silent((), async move {
            let card = session.services.ml.import(runtime::run_blocking(read).await?.into(), columns).await?;
            session.add_model(&name, card, may_exist).await.map(drop)
        }))
    }

    pub(crate) async fn create_model(
        self: &Arc<Self>,
        (name, if_taken): (&str, IfTaken),
        is_experiment: bool,
        options: Options,
        query: Option<Box<Query>>,
        parameters: &mut Parameters<'_>,
    ) -> Result<Planned> {
        let (name, may_exist) = (short_name(name).to_owned(), if_taken == IfTaken::Replace);
        match (self.require_model_write(&name).await?, if_taken) {
            (true, IfTaken::Keep) => return Ok(Planned::Command(Command::nothing())),
            (true, IfTaken::Fail) => {
                return Err(Code::AlreadyExists
                    .error(format!("the model {name} already exists"))
                    .with_hint("use CREATE OR REPLACE"));
            }
            _ => {}
        }
        let Some(query) = query else { return self.import(name, may_exist, options).map(Planned::Command) };
        let (training, plan, session) =
            (training(options, is_experiment)?, self.plan_query(query, parameters, &[]).await?, self.clone());
        let tuned: Vec<_> = training.grid.iter().map(|(name, _)| name.clone()).collect();
        let train = async move {
            let trained = session.services.ml.train(training, session.run(plan).await?).await?;
            session.add_model(&name, trained.card, may_exist).await.map(|_| trained.scores)
        };
        if !is_experiment {
            return Ok(Planned::Command(Command::silent((), train.map(|outcome| outcome.map(drop)))));
        }
        let schema = scores(Vec::new(), &[])?.schema();
        Ok(Planned::Progress(self.stream_in_time(Rows::new(
            schema,
            stream::once(train.map(move |trials| scores(trials?, &tuned))),
        ))))
    }

    pub(crate) async fn show_models(&self) -> Result<LogicalPlan> {
        table(&self.models().await?, false)
    }

    pub(crate) async fn describe_model(&self, name: &str) -> Result<LogicalPlan> {
        table(&[self.model(name, None).await?], true)
    }

    pub(crate) async fn export_model(&self, name: &str, mut options: Options) -> Result<Command> {
        let (location, format) = (options.require("location")?, options.take::<String>("format")?);
        if let Some(format) = format.filter(|format| format != "weir") {
            return Err(Code::Unsupported
                .error(format!("a model can't be exported as {format}"))
                .with_hint("use format = 'weir', which any Weir imports"));
        }
        let (path, model, ml) = (
            options.finish().and_then(|()| self.project_file(&location))?,
            self.model(name, None).await?,
            self.services.ml.clone(),
        );
        if path.exists() && path.extension().is_none_or(|extension| extension != "weir") {
            return Err(Code::AlreadyExists
                .error(format!("{location} already exists"))
                .with_hint("only a .weir file is overwritten"));
        }
        Ok(Command::silent((), async move {
            let bytes = ml.export(&model.card.file).await?;
            let write = move || {
                path.parent()
                    .map_or(Ok(()), std::fs::create_dir_all)
                    .and_then(|()| std::fs::write(&path, bytes))
            };
            runtime::run_blocking(move || {
                write().map_err(|error| Code::InvalidQuery.error(format!("can't write {location}: {error}")))
            })
            .await
        }))
    }
}
