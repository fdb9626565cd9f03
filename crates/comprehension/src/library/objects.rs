//! Functions of any value: its type, its text, and documents.

use super::{ANY, Args, BOOL, Builtin, Entry, STR};
use crate::eval::documents;
use crate::value::{self, Demand, Element, Function, Style};
use crate::{Result, Value};

pub(super) const ALL: &[Entry] = &[
    ("bool(x?)", BOOL, |_, a| Ok(a[0].is_true().into())),
    ("str(x?)", STR, |_, a| {
        Ok(a.given(0).map_or_else(|| "".into(), |value| ecow::eco_format!("{value}").into()))
    }),
    ("repr(x)", STR, |_, a| Ok(a[0].repr().to_string().into())),
    ("format(x, spec?)", STR, |e, a| {
        value::format(&a[0], a.optional(1, Args::text)?.unwrap_or(""), &mut e.meter).map(Value::from)
    }),
    ("type(x)", ANY, |_, a| {
        Ok(Builtin::named(a[0].type_name()).map_or_else(|| a[0].type_name().into(), Value::from))
    }),
    ("NoneType()", ANY, |_, _| Ok(Value::None)),
    ("isinstance(x, type)", BOOL, |_, a| {
        is_instance(&a[0], &a[1]).map(Value::from).ok_or_else(|| a.wrong(1, "a type"))
    }),
    ("hasattr(x, name)", BOOL, |_, a| Ok(a[0].attribute(&a.text(1)?.into()).is_ok().into())),
    ("getattr(x, name, default?)", ANY, |_, a| {
        a[0].attribute(&a.text(1)?.into()).or_else(|error| a.given(2).cloned().ok_or(error))
    }),
    ("hint(join, a, b)", BOOL, |_, _| Ok(true.into())),
    ("json.loads(text)", ANY, |e, a| documents::parse(&a[0], &Demand::All, &mut e.meter)),
    ("json.dumps(x)", STR, |_, a| {
        let mut json = Vec::new();
        a[0].write_styled(Style::Python, &mut json).map(|()| String::from_utf8_lossy(&json).as_ref().into())
    }),
    ("xml(text)", ANY, |_, a| Element::parse(&a.text(0)?.into())),
    ("Element.get(self, name, default?)", ANY, |_, a| {
        Ok(element(a)?.attributes.index(&a[1]).unwrap_or_else(|_| a[2].clone()))
    }),
    ("Element.findall(self, tag)", ANY, |_, a| Ok(children(a)?.cloned().collect())),
    ("Element.find(self, tag)", ANY, |_, a| Ok(children(a)?.next().cloned().into())),
    ("Element.findtext(self, tag, default?)", ANY, |_, a| {
        children(a)?.next().map_or_else(|| Ok(a[2].clone()), |child| child.attribute(&"text".into()))
    }),
];

fn is_instance(value: &Value, class: &Value) -> Option<bool> {
    match class {
        Value::Tuple(classes, _) => {
            classes.iter().try_fold(false, |found, class| Some(found | is_instance(value, class)?))
        }
        Value::Function(Function::Builtin(class)) => Some(
            value.type_name() == class.name
                || matches!(
                    (value.type_name(), class.name),
                    ("bool", "int") | ("datetime", "date") | ("row", "dict")
                ),
        ),
        _ => None,
    }
}

fn element<'a>(args: Args<'a>) -> Result<&'a Element> {
    if let Some(Value::Element(element)) = args.given(0) {
        Ok(element)
    } else {
        Err(args.wrong(0, "an element"))
    }
}

fn children<'a>(args: Args<'a>) -> Result<impl Iterator<Item = &'a Value>> {
    let tag = args.text(1)?;
    Ok(element(args)?
        .children
        .iter()
        .filter(move |child| matches!(child, Value::Element(child) if child.tag == tag)))
}
