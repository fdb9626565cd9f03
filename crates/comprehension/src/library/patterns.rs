//! `re`. Matching takes linear time, so there are no back-references or look-arounds.

use regex::{Captures, Regex, RegexBuilder};

use super::collections::gather;
use super::{ANY, Args, Entry, STR, STRS};
use crate::error::raise;
use crate::value::{Names, Str};
use crate::{Evaluator, Result, Value};

const KEPT_PATTERNS: usize = 16;

pub(super) const ALL: &[Entry] = &[
    ("re.search(pattern, string, flags?)", ANY, |e, a| search(e, a, ["", ""])),
    ("re.match(pattern, string, flags?)", ANY, |e, a| search(e, a, [r"\A", ""])),
    ("re.fullmatch(pattern, string, flags?)", ANY, |e, a| search(e, a, [r"\A", r"\z"])),
    ("re.findall(pattern, string, flags?)", ANY, |e, a| {
        let group = |found: &Captures, group| Value::from(found.get(group).map_or("", |part| part.as_str()));
        let pattern = compiled(e, a, 2, ["", ""])?;
        gather(e, pattern.captures_iter(a.text(1)?), |_, found| {
            Ok(match found.len() {
                count @ ..=2 => group(&found, count - 1),
                count => Value::tuple((1..count).map(|at| group(&found, at)).collect(), None),
            })
        })
    }),
    ("re.split(pattern, string, maxsplit?, flags?)", STRS, |e, a| {
        let (pattern, text) = (compiled(e, a, 3, ["", ""])?, a.text(1)?);
        let (mut pieces, mut copied) = (Vec::new(), 0);
        for found in pattern.captures_iter(text).take(most(a, 2)?) {
            e.meter.room_for(found.len()).and_then(|()| e.meter.step(1))?;
            pieces.push(text[copied..found.get_match().start()].into());
            pieces.extend(groups(&found).skip(1));
            copied = found.get_match().end();
        }
        Ok(pieces.into_iter().chain([text[copied..].into()]).collect())
    }),
    ("re.sub(pattern, repl, string, count?, flags?)", STR, substitute),
    // A match is a named tuple of its groups.
    ("tuple.group(self, group?)", STR, |_, a| a[0].index(a.given(1).unwrap_or(&Value::Int(0)))),
    ("tuple.groups(self)", ANY, |_, a| a[0].slice([&Value::Int(1), &Value::None, &Value::None])),
];

pub fn compile_pattern(pattern: &str) -> Result<Regex> {
    RegexBuilder::new(pattern).size_limit(2 << 20).build().map_err(|error| {
        let cause = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
        raise!(Value, "the pattern {} is not valid: {cause}", Value::from(pattern).brief())
    })
}

fn compiled(
    evaluator: &mut Evaluator,
    args: Args,
    flags: usize,
    [before, after]: [&str; 2],
) -> Result<std::sync::Arc<Regex>> {
    let flags = args.optional(flags, Args::int)?.unwrap_or(0);
    let mut text = Str::from(args.text(0)?);
    if flags != 0 || !before.is_empty() {
        let letters = [(2, 'i'), (8, 'm'), (16, 's')].into_iter().filter(|(bit, _)| flags & bit != 0);
        text = ecow::eco_format!(
            "{before}(?{}:{text}){after}",
            letters.map(|(_, letter)| letter).collect::<String>()
        );
    }
    if let Some((_, known)) = evaluator.patterns.iter().find(|(known, _)| *known == text) {
        return Ok(known.clone());
    }
    evaluator.meter.host.check()?;
    let pattern = std::sync::Arc::new(compile_pattern(&text)?);
    evaluator.patterns.truncate(KEPT_PATTERNS - 1);
    evaluator.patterns.insert(0, (text, pattern.clone()));
    Ok(pattern)
}

fn groups(found: &Captures) -> impl Iterator<Item = Value> {
    found.iter().map(|group| group.map(|group| group.as_str()).into())
}

fn most(args: Args, position: usize) -> Result<usize> {
    Ok(args
        .optional(position, Args::int)?
        .filter(|count| *count > 0)
        .map_or(usize::MAX, |count| count as usize))
}

fn search(evaluator: &mut Evaluator, args: Args, anchors: [&str; 2]) -> Result<Value> {
    let pattern = compiled(evaluator, args, 2, anchors)?;
    Ok(pattern.captures(args.text(1)?).map_or(Value::None, |found| {
        let names = pattern
            .capture_names()
            .enumerate()
            .map(|(at, name)| name.map_or_else(|| ecow::eco_format!("{at}"), Str::from));
        Value::tuple(groups(&found).collect(), Some(Names::of_tuple(names.collect())))
    }))
}

fn substitute(evaluator: &mut Evaluator, args: Args) -> Result<Value> {
    let (pattern, text) = (compiled(evaluator, args, 4, ["", ""])?, args.text(2)?);
    let (replacement, mut result, mut copied) = (template(args.text(1)?), String::new(), 0);
    for found in pattern.captures_iter(text).take(most(args, 3)?) {
        let most_added = replacement.len().saturating_mul(found.get_match().len() + 1);
        evaluator
            .meter
            .expect(result.len().saturating_add(most_added))
            .and_then(|()| evaluator.meter.step(1))?;
        result += &text[copied..found.get_match().start()];
        found.expand(&replacement, &mut result);
        copied = found.get_match().end();
    }
    Ok((result + &text[copied..]).into())
}

/// Python's `\1` and `\g<name>` as `${1}` and `${name}`.
fn template(replacement: &str) -> String {
    let (mut template, mut letters) = (String::new(), replacement.chars());
    while let Some(letter) = letters.next() {
        match (letter, (letter == '\\').then(|| letters.next()).flatten()) {
            ('$', _) => template += "$$",
            (_, Some(digit @ '0'..='9')) => template.extend(['$', '{', digit, '}']),
            (_, Some('g')) => {
                let name: String = letters.by_ref().skip(1).take_while(|letter| *letter != '>').collect();
                template.extend(["${", &name, "}"]);
            }
            (_, Some('n')) => template.push('\n'),
            (_, Some('t')) => template.push('\t'),
            (_, escaped) => {
                template.extend(std::iter::once(letter).chain(escaped.filter(|next| *next != '\\')))
            }
        }
    }
    template
}
