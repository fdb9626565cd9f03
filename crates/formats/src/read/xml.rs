//! XML as JSON lines. Attributes and child elements are members, and an element that repeats anywhere is a list
//! everywhere. No entity is expanded but XML's own.

use std::collections::HashMap;
use std::io::{BufReader, Write};

use quick_xml::Reader;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::Event;
use serde_json::{Map, Value};
use weir_core::{Code, Result};

use super::json::{MAX_DEPTH, MAX_KEYS};
use super::{Input, Options, unreadable};

/// The member for the text of an element that also has attributes or children.
const TEXT: &str = "text";

/// An attribute comes as an element with only a text.
enum Step {
    Open(String),
    Close(String),
}

fn walk(input: &Input, options: &Options, mut visit: impl FnMut(Step) -> Result<()>) -> Result<()> {
    let mut reader = Reader::from_reader(BufReader::new(input.text(options)?));
    reader.config_mut().expand_empty_elements = true;
    let (mut buffer, mut texts) = (Vec::new(), Vec::<String>::new());
    let mut next = |reader: &mut Reader<_>| -> Result<Option<Vec<Step>>, Box<dyn std::error::Error>> {
        buffer.clear();
        let mut steps = Vec::new();
        let text = match reader.read_event_into(&mut buffer)? {
            Event::Start(_) if texts.len() == MAX_DEPTH / 2 => {
                return Err("its elements nest too deep".into());
            }
            Event::Start(tag) => {
                steps.push(Step::Open(str::from_utf8(tag.local_name().as_ref())?.into()));
                for attribute in tag.attributes() {
                    let attribute = attribute?;
                    let key = attribute.key;
                    if key.as_namespace_binding().is_none()
                        && key.prefix().is_none_or(|prefix| prefix.as_ref() != b"xsi")
                    {
                        steps.push(Step::Open(str::from_utf8(key.local_name().as_ref())?.into()));
                        steps.push(Step::Close(
                            quick_xml::escape::unescape(str::from_utf8(&attribute.value)?)?.into(),
                        ));
                    }
                }
                texts.push(String::new());
                return Ok(Some(steps));
            }
            Event::End(_) => {
                return Ok(Some(vec![Step::Close(texts.pop().unwrap_or_default().trim().into())]));
            }
            Event::Text(text) => str::from_utf8(&text)?.to_owned(),
            Event::CData(text) => str::from_utf8(&text)?.to_owned(),
            Event::GeneralRef(entity) => match entity.resolve_char_ref()? {
                Some(letter) => letter.into(),
                None => {
                    resolve_xml_entity(str::from_utf8(&entity)?).ok_or("it has an entity of its own")?.into()
                }
            },
            Event::Eof if texts.is_empty() => return Ok(None),
            Event::Eof => return Err("an element is never closed".into()),
            _ => String::new(),
        };
        if let Some(own) = texts.last_mut().filter(|own| !own.is_empty() || !text.trim().is_empty()) {
            own.push_str(&text);
        }
        Ok(Some(steps))
    };
    loop {
        let steps = next(&mut reader).map_err(|error| {
            let invalid = Code::InvalidValue
                .error(format!("byte {}: the data is not valid XML: {error}", reader.buffer_position()));
            if error.is::<std::str::Utf8Error>() {
                invalid.with_hint("set the option encoding, as in windows-1252")
            } else {
                invalid
            }
        })?;
        let Some(steps) = steps else { return Ok(()) };
        steps.into_iter().try_for_each(&mut visit)?;
    }
}

/// All the elements that have one path.
#[derive(Default)]
struct Kind {
    path: String,
    children: HashMap<String, usize>,
    count: usize,
    repeats: bool,
    /// The number of the parent that last had one.
    last_parent: usize,
    is_in_list: bool,
}

/// The first is the document itself.
fn kinds(input: &Input, options: &Options) -> Result<Vec<Kind>> {
    let (mut kinds, mut open) = (vec![Kind { count: 1, ..Kind::default() }], vec![0]);
    walk(input, options, |step| {
        let (Step::Open(name), Some(&parent)) = (step, open.last()) else {
            open.pop();
            return Ok(());
        };
        let (new, path) = (kinds.len(), format!("{}.{name}", kinds[parent].path));
        let own = *kinds[parent].children.entry(name).or_insert(new);
        if own == MAX_KEYS {
            return Err(Code::InvalidValue.error(format!("it has more than {MAX_KEYS} kinds of element")));
        }
        kinds.extend((own == new).then(|| Kind { path, ..Kind::default() }));
        let (number, kind) = (kinds[parent].count, &mut kinds[own]);
        kind.repeats |= std::mem::replace(&mut kind.last_parent, number) == number;
        kind.count += 1;
        open.push(own);
        Ok(())
    })?;
    for parent in 0..kinds.len() {
        let is_list = kinds[parent].repeats || kinds[parent].is_in_list;
        kinds[parent].children.clone().into_values().for_each(|child| kinds[child].is_in_list = is_list);
    }
    Ok(kinds)
}

/// The named one or else the commonest outer one that repeats. Without any, the document is one row.
fn kind_of_rows(kinds: &[Kind], options: &Options) -> Result<usize> {
    if let Some(name) = &options.records {
        let end = format!(".{}", name.replace('/', ".").trim_matches('.'));
        let found = kinds.iter().position(|kind| kind.path.ends_with(&end));
        return found.ok_or_else(|| Code::InvalidQuery.error(format!("it has no element {name}")));
    }
    // A list that happens to have one item is still a list.
    let mut only = 0;
    while let [child] = kinds[only].children.values().collect::<Vec<_>>()[..]
        && !kinds[*child].children.is_empty()
    {
        only = *child;
    }
    let lists = (0..kinds.len()).filter(|kind| kinds[*kind].repeats && !kinds[*kind].is_in_list);
    let is_table = |kind: &usize| !kinds[*kind].children.is_empty() || kinds[only].children.len() == 1;
    Ok(lists.filter(is_table).max_by_key(|kind| kinds[*kind].count).unwrap_or(only))
}

/// The JSON reader takes a number or a truth from its bare spelling, and keeps that spelling in a column of text.
fn write(value: &Value, out: &mut impl Write) -> std::io::Result<()> {
    let is_bare = |text: &str| {
        matches!(serde_json::from_str(text), Ok(Value::Number(_) | Value::Bool(_))) && text.trim() == text
    };
    let (items, [open, close]): (Vec<_>, _) = match value {
        Value::String(text) if is_bare(text) => return out.write_all(text.as_bytes()),
        Value::Array(items) => (items.iter().map(|item| (None, item)).collect(), ["[", "]"]),
        Value::Object(members) => {
            (members.iter().map(|(name, item)| (Some(name), item)).collect(), ["{", "}"])
        }
        plain => return write!(out, "{plain}"),
    };
    out.write_all(open.as_bytes())?;
    for (index, (name, item)) in items.into_iter().enumerate() {
        let name = name.map(|name| format!("{}:", Value::from(name.as_str()))).unwrap_or_default();
        write!(out, "{}{name}", if index > 0 { "," } else { "" }).and_then(|()| write(item, out))?;
    }
    out.write_all(close.as_bytes())
}

pub(super) fn as_json(input: &Input, options: &Options) -> Result<Input> {
    let kinds = kinds(input, options)?;
    let rows = kind_of_rows(&kinds, options)?;
    let changed = || Code::InvalidValue.error("the file changed while it was read");
    input.converted(|out| {
        // Only the elements of a row have members.
        let mut open = vec![(0, String::new(), None::<Map<String, Value>>)];
        walk(input, options, |step| {
            let text = match step {
                Step::Close(text) => text,
                Step::Open(name) => {
                    let (parent, _, members) = open.last().ok_or_else(changed)?;
                    let own = *kinds[*parent].children.get(&name).ok_or_else(changed)?;
                    open.push((own, name, (own == rows || members.is_some()).then(Map::new)));
                    return Ok(());
                }
            };
            let Some((own, name, Some(mut members))) = open.pop() else { return Ok(()) };
            let (text, is_leaf) =
                (Some(text).filter(|text| !text.is_empty()), kinds[own].children.is_empty());
            if own == rows || !is_leaf {
                let taken = members.contains_key(TEXT);
                let key = if is_leaf {
                    name.clone()
                } else if taken {
                    format!("{TEXT}_1")
                } else {
                    TEXT.into()
                };
                members.extend(text.clone().map(|text| (key, text.into())));
            }
            let value = if is_leaf && own != rows { text.into() } else { Value::Object(members) };
            match open.last_mut().and_then(|(_, _, members)| members.as_mut()) {
                None => write(&value, out).and_then(|()| writeln!(out)).map_err(unreadable)?,
                Some(parent) if kinds[own].repeats => {
                    parent
                        .entry(name)
                        .or_insert(Value::Array(Vec::new()))
                        .as_array_mut()
                        .ok_or_else(changed)?
                        .push(value);
                }
                Some(parent) => drop(parent.insert(name, value)),
            }
            Ok(())
        })
    })
}
