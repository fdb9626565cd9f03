//! The classes of scikit-learn, XGBoost and LightGBM, with their defaults and their names for the parameters.

use std::ops::RangeInclusive;

use serde_json::{Map, Value, json};
use weir_core::{Code, Error, Result};

use super::{boosting, cart, clusters, linear};

const CLASSES: [&str; 16] = [
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRegressor",
    "XGBClassifier",
    "XGBRegressor",
    "LGBMClassifier",
    "LGBMRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "LinearRegression",
    "Ridge",
    "LogisticRegression",
    "KMeans",
];
/// They say how to compute, and not what.
const WITHOUT_EFFECT: [&str; 10] = [
    "n_jobs",
    "nthread",
    "verbose",
    "verbosity",
    "tree_method",
    "solver",
    "tol",
    "copy_x",
    "algorithm",
    "eval_metric",
];

pub(super) enum Trainer {
    Boosting(boosting::Settings),
    Trees(cart::Settings),
    Linear(linear::Settings),
    Clusters(clusters::Settings),
}

pub(crate) struct Candidate {
    pub(super) class: &'static str,
    pub(super) trainer: Trainer,
    pub(super) classifies: bool,
    pub(super) seed: u64,
    pub(super) given: Map<String, Value>,
    /// With the defaults.
    pub(super) effective: Map<String, Value>,
}

struct Parameters {
    unread: Map<String, Value>,
    effective: Map<String, Value>,
    known: Vec<&'static str>,
}

fn invalid(name: &str, value: &Value, wanted: impl std::fmt::Display) -> Error {
    Code::InvalidQuery.error(format!("{name} is {value}, and must be {wanted}"))
}

impl Parameters {
    /// `names` are the spellings of one parameter, with spaces between them.
    fn take(&mut self, names: &'static str, default: Value) -> (&'static str, Value) {
        self.known.extend(names.split(' '));
        let given = names.split(' ').find_map(|name| Some((name, self.unread.shift_remove(name)?)));
        let (name, value) = given.unwrap_or((names.split(' ').next().unwrap_or_default(), default));
        self.effective.insert(name.into(), value.clone());
        (name, value)
    }

    fn number(&mut self, names: &'static str, default: f64, range: RangeInclusive<f64>) -> Result<f64> {
        let (name, value) = self.take(names, json!(default));
        value
            .as_f64()
            .filter(|number| range.contains(number))
            .ok_or_else(|| invalid(name, &value, format!("from {:?} to {:?}", range.start(), range.end())))
    }

    fn count(&mut self, names: &'static str, default: u64, range: RangeInclusive<u64>) -> Result<usize> {
        let (name, value) = self.take(names, json!(default));
        let count = value.as_u64().filter(|count| range.contains(count)).map(|count| count as usize);
        count.ok_or_else(|| {
            invalid(name, &value, format!("a whole number from {} to {}", range.start(), range.end()))
        })
    }

    /// Each library has its own way to say that there is none.
    fn limit(&mut self, names: &'static str, default: Option<u64>) -> Result<usize> {
        match self.take(names, json!(default)) {
            (_, value) if value.is_null() || value == 0 || value == -1 => Ok(usize::MAX),
            (name, value) => value
                .as_u64()
                .map(|limit| limit as usize)
                .ok_or_else(|| invalid(name, &value, "a whole number, or NULL")),
        }
    }

    /// The first choice is the default.
    fn choice(&mut self, names: &'static str, choices: Value) -> Result<Value> {
        let (name, value) = self.take(names, choices[0].clone());
        let is_offered = choices.as_array().is_some_and(|choices| choices.contains(&value));
        if is_offered { Ok(value) } else { Err(invalid(name, &value, format!("one of {choices}"))) }
    }

    fn boosting(&mut self, class: &str, classifies: bool) -> Result<boosting::Settings> {
        let (rate, depth, leaves, rows, weight, l2) = match &class[..3] {
            "Gra" => (0.1, Some(3), None, 1, 1e-3, 0.0),
            "XGB" => (0.3, Some(6), None, 0, 1.0, 1.0),
            _ => (0.1, None, Some(31), 20, 1e-3, 0.0),
        };
        let losses = match classifies {
            true => json!([
                "log_loss",
                "binary:logistic",
                "multi:softprob",
                "multi:softmax",
                "binary",
                "multiclass"
            ]),
            false => json!(["squared_error", "reg:squarederror", "regression", "l2"]),
        };
        self.choice("loss objective", losses)?;
        Ok(boosting::Settings {
            rounds: self.count("n_estimators max_iter num_iterations num_boost_round", 100, 1..=100_000)?,
            learning_rate: self.number("learning_rate eta", rate, 1e-9..=10.0)?,
            max_depth: self.limit("max_depth", depth)?,
            max_leaves: self.limit("max_leaf_nodes num_leaves max_leaves", leaves)?,
            min_rows: self.count("min_samples_leaf min_child_samples min_data_in_leaf", rows, 0..=1 << 30)?,
            min_weight: self.number("min_child_weight", weight, 0.0..=1e9)?,
            min_gain: self.number("gamma min_split_gain", 0.0, 0.0..=1e30)?,
            l1: self.number("reg_alpha alpha", 0.0, 0.0..=1e30)?,
            l2: self.number("reg_lambda lambda l2_regularization", l2, 0.0..=1e30)?,
            row_share: self.number("subsample", 1.0, 1e-6..=1.0)?,
            input_share: self.number("colsample_bytree feature_fraction", 1.0, 1e-6..=1.0)?,
            bins: self.count("max_bin max_bins", 255, 2..=8192)? as u16,
        })
    }

    fn trees(&mut self, is_forest: bool, classifies: bool) -> Result<cart::Settings> {
        let tried = match self.take("max_features", json!((is_forest && classifies).then_some("sqrt"))) {
            (_, Value::Null) => cart::Tried::Share(1.0),
            (_, value) if value == "sqrt" => cart::Tried::SquareRoot,
            (_, value) if value == "log2" => cart::Tried::Logarithm,
            (_, value) if let Some(count @ 1..) = value.as_u64() => cart::Tried::Count(count as usize),
            (_, value) if let Some(share @ 1e-9..=1.0) = value.as_f64() => cart::Tried::Share(share),
            (name, value) => return Err(invalid(name, &value, "'sqrt', 'log2', a count, a share or NULL")),
        };
        let criteria =
            if classifies { json!(["gini", "entropy", "log_loss"]) } else { json!(["squared_error"]) };
        Ok(cart::Settings {
            trees: if is_forest { self.count("n_estimators", 100, 1..=100_000)? } else { 1 },
            bootstrap: is_forest && self.choice("bootstrap", json!([true, false]))? == true,
            entropy: self.choice("criterion", criteria)? != "gini" && classifies,
            max_depth: self.limit("max_depth", None)?,
            min_split: self.count("min_samples_split", 2, 2..=1 << 30)?,
            min_leaf: self.count("min_samples_leaf", 1, 1..=1 << 30)?,
            tried,
        })
    }

    fn linear(&mut self, class: &str) -> Result<linear::Settings> {
        let (penalty, iterations) = match class {
            "Ridge" => (self.number("alpha", 1.0, 0.0..=1e30)?, 0),
            "LogisticRegression" => {
                let penalty = f64::from(self.choice("penalty", json!(["l2", null, "none"]))? == "l2")
                    / self.number("c", 1.0, 1e-12..=1e30)?;
                (penalty, self.count("max_iter", 100, 1..=1_000_000)?)
            }
            _ => (0.0, 0),
        };
        Ok(linear::Settings {
            penalty,
            iterations,
            intercept: self.choice("fit_intercept", json!([true, false]))? == true,
        })
    }

    fn clusters(&mut self) -> Result<clusters::Settings> {
        self.unread.retain(|name, value| name != "n_init" || value != "auto");
        self.choice("init", json!(["k-means++"]))?;
        Ok(clusters::Settings {
            count: self.count("n_clusters", 8, 2..=10_000)?,
            starts: self.count("n_init", 10, 1..=1000)?,
            iterations: self.count("max_iter", 300, 1..=100_000)?,
        })
    }
}

impl Candidate {
    /// Of a long name such as `sklearn.ensemble.RandomForestClassifier`, the last part counts.
    pub(super) fn new(name: &str, given: Map<String, Value>) -> Result<Self> {
        let short = name.rsplit('.').next().unwrap_or_default();
        let unknown = || {
            Code::InvalidQuery
                .error(format!("unknown model_class {name}"))
                .with_hint(format!("use one of {}", CLASSES.join(", ")))
        };
        let class = CLASSES
            .into_iter()
            .find(|class| class.eq_ignore_ascii_case(short.trim_start_matches("Dask")))
            .ok_or_else(unknown)?;
        let classifies = class.ends_with("Classifier") || class == "LogisticRegression";
        let mut parameters = Parameters { unread: given.clone(), effective: Map::new(), known: Vec::new() };
        let trainer = match class {
            "KMeans" => Trainer::Clusters(parameters.clusters()?),
            "LinearRegression" | "Ridge" | "LogisticRegression" => Trainer::Linear(parameters.linear(class)?),
            _ if class.starts_with(['R', 'D']) => {
                Trainer::Trees(parameters.trees(class.starts_with('R'), classifies)?)
            }
            _ => Trainer::Boosting(parameters.boosting(class, classifies)?),
        };
        parameters.unread.retain(|name, value| {
            !WITHOUT_EFFECT.contains(&name.as_str()) && (name != "random_state" || !value.is_null())
        });
        let seed = parameters.count("random_state seed", 0, 0..=u64::MAX)? as u64;
        if let Some(option) = parameters.unread.keys().next() {
            return Err(Code::InvalidQuery
                .error(format!("unknown option {option} for {class}"))
                .suggest(option, parameters.known));
        }
        Ok(Self { class, trainer, classifies, seed, given, effective: parameters.effective })
    }
}
