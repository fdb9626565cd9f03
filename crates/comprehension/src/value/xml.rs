//! XML elements. No entity is expanded but the five that XML itself has.

use quick_xml::Reader;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event};

use super::json::too_deep;
use super::{Dict, MAX_DEPTH, Measured, Str, Value};
use crate::Result;
use crate::error::raise;

#[derive(Debug)]
pub struct Element {
    /// Without its namespace's prefix.
    pub(crate) tag: Str,
    pub(crate) attributes: Value,
    pub(crate) children: Vec<Value>,
    /// What stands before the first child.
    text: Str,
    document: Str,
    place: std::ops::Range<usize>,
}

type Failure = Box<dyn std::error::Error>;

impl Element {
    pub(crate) fn parse(document: &Str) -> Result<Value> {
        match Self::read(document) {
            Ok(root) => root.ok_or_else(too_deep),
            Err(error) => Err(raise!(Value, "{} is not XML: {error}", Value::Str(document.clone()).brief())),
        }
    }

    /// `None` if it nests too deep.
    fn read(document: &Str) -> Result<Option<Value>, Failure> {
        let (mut reader, mut open) = (Reader::from_str(document), Vec::<Self>::new());
        reader.config_mut().expand_empty_elements = true;
        let mut root = None;
        loop {
            let start = reader.buffer_position() as usize;
            let text = match reader.read_event()? {
                Event::Start(_) if open.len() == MAX_DEPTH => return Ok(None),
                Event::Start(_) if root.is_some() => return Err("it has a second root".into()),
                Event::Start(tag) => {
                    open.push(Self::start(&tag, document, start)?);
                    continue;
                }
                Event::End(_) => {
                    let mut element = open.pop().ok_or("an end tag has no start")?;
                    element.place.end = reader.buffer_position() as usize;
                    let element = Value::Element(Measured::new(element, |element, add| {
                        element
                            .children
                            .iter()
                            .chain([&element.attributes, &element.text.clone().into()])
                            .for_each(add);
                    }));
                    match open.last_mut() {
                        Some(parent) => parent.children.push(element),
                        None => root = Some(element),
                    }
                    continue;
                }
                Event::Text(text) => Str::from(text.decode()?),
                Event::CData(text) => Str::from(text.decode()?),
                Event::GeneralRef(entity) => match entity.resolve_char_ref()? {
                    Some(letter) => letter.into(),
                    None => {
                        resolve_xml_entity(&entity.decode()?).ok_or("it has an entity of its own")?.into()
                    }
                },
                Event::Eof => return Ok(Some(root.ok_or("it has no whole element")?)),
                _ => continue,
            };
            if let Some(element) = open.last_mut().filter(|element| element.children.is_empty()) {
                element.text.push_str(&text);
            }
        }
    }

    fn start(tag: &BytesStart, document: &Str, start: usize) -> Result<Self, Failure> {
        let mut attributes = Dict::default();
        for attribute in tag.attributes().with_checks(false) {
            let attribute = attribute?;
            let value = quick_xml::escape::unescape(str::from_utf8(&attribute.value)?)?;
            attributes.insert(str::from_utf8(attribute.key.as_ref())?.into(), value.as_ref().into());
        }
        Ok(Self {
            tag: str::from_utf8(tag.local_name().as_ref())?.into(),
            attributes: attributes.into(),
            children: Vec::new(),
            text: Str::new(),
            document: document.clone(),
            place: start..start,
        })
    }

    pub(crate) fn source(&self) -> &str {
        self.document.get(self.place.clone()).unwrap_or_default()
    }

    pub(super) fn attribute(&self, name: &str) -> Option<Value> {
        match name {
            "tag" => Some(self.tag.clone().into()),
            "text" => Some(Some(self.text.clone()).filter(|text| !text.is_empty()).into()),
            "attrib" => Some(self.attributes.clone()),
            _ => None,
        }
    }
}
