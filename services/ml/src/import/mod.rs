//! Models that were trained elsewhere. A file's first bytes say what it is.

mod lightgbm;
mod ubjson;
mod xgboost;

use weir_core::{Code, Result};

use crate::features::{Encoding, Feature};
use crate::model::{Facts, MAGIC, Model, corrupt};

const MAX_FEATURES: usize = 100_000;
const MAX_CLASSES: usize = 10_000;

/// `columns` names the features, in the model's order.
pub(crate) fn read(file: &[u8], columns: Option<Vec<String>>) -> Result<Model> {
    let mut model = match file {
        _ if file.starts_with(MAGIC) => Model::from_bytes(file),
        _ if file.starts_with(b"tree\n") || file.starts_with(b"tree\r\n") => {
            lightgbm::read(str::from_utf8(file).map_err(corrupt)?)
        }
        [b'{', b'L' | b'l' | b'I' | b'i' | b'U', ..] => xgboost::read(&ubjson::read(file)?),
        _ if file.trim_ascii_start().starts_with(b"{") => {
            xgboost::read(&serde_json::from_slice(file).map_err(corrupt)?)
        }
        // The field that holds the version of ONNX comes first.
        [0x08, ..] => crate::onnx::read(file),
        _ => Err(Code::Unsupported
            .error("the file is not an ONNX, XGBoost, LightGBM or Weir model")
            .with_hint(
                "a pickle is never read, since it can run code: convert it with skl2onnx, or use save_model",
            )),
    }?;
    if let Some(columns) = columns {
        let features = &mut model.facts.features;
        if columns.len() != features.len() {
            return Err(Code::InvalidQuery.error(format!(
                "training_columns names {} columns, and the model takes {}",
                columns.len(),
                features.len()
            )));
        }
        features.iter_mut().zip(columns).for_each(|(feature, name)| feature.name = name);
        model.facts.by_position = false;
    }
    Ok(model)
}

/// Without `names`, the features go by their positions.
pub(crate) fn facts(
    class: &str,
    count: usize,
    names: Option<Vec<String>>,
    encoding: impl Fn(usize) -> Encoding,
) -> Result<Facts> {
    if count > MAX_FEATURES {
        return Err(corrupt(format!("it has {count} features")));
    }
    let names = names.filter(|names| names.len() == count);
    let name =
        |index: usize| names.as_ref().map_or_else(|| format!("f{index}"), |names| names[index].clone());
    let features = (0..count).map(|index| Feature { name: name(index), encoding: encoding(index) }).collect();
    Ok(Facts { class: class.into(), features, by_position: names.is_none(), ..Facts::default() })
}

fn outputs(count: usize) -> Result<usize> {
    if count <= MAX_CLASSES { Ok(count.max(1)) } else { Err(corrupt(format!("it has {count} classes"))) }
}
