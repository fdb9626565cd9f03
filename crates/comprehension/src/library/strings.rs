//! The methods of text. Positions count characters.

use std::collections::BTreeSet;

use super::collections::gather;
use super::{Args, BOOL, Entry, INT, Returns, STR, STRS};
use crate::error::raise;
use crate::value::{self, Str};
use crate::{Evaluator, Result, Type, Value};

const THREE: Returns = |_| Type::Tuple(vec![Type::Str; 3], None);

pub(super) const ALL: &[Entry] = &[
    ("chr(code)", STR, |_, a| {
        u32::try_from(a.int(0)?)
            .ok()
            .and_then(char::from_u32)
            .map(|letter| Value::Str(letter.into()))
            .ok_or_else(|| a.invalid(0))
    }),
    ("ord(letter)", INT, |_, a| {
        a.text(0)?
            .parse::<char>()
            .map(|letter| Value::Int(letter as i64))
            .map_err(|_| a.wrong(0, "one character"))
    }),
    ("str.lower(self)", STR, |_, a| Ok(a.text(0)?.to_lowercase().into())),
    ("str.upper(self)", STR, |_, a| Ok(a.text(0)?.to_uppercase().into())),
    ("str.casefold(self)", STR, |_, a| Ok(a.text(0)?.to_lowercase().replace('ß', "ss").into())),
    ("str.capitalize(self)", STR, |_, a| recase(a, |before, _| before.is_none())),
    ("str.title(self)", STR, |_, a| recase(a, |before, _| !before.is_some_and(has_case))),
    ("str.swapcase(self)", STR, |_, a| recase(a, |_, letter| letter.is_lowercase())),
    ("str.strip(self, chars?)", STR, |_, a| Ok(a.text(0)?.trim_matches(stripped(a)?).into())),
    ("str.lstrip(self, chars?)", STR, |_, a| Ok(a.text(0)?.trim_start_matches(stripped(a)?).into())),
    ("str.rstrip(self, chars?)", STR, |_, a| Ok(a.text(0)?.trim_end_matches(stripped(a)?).into())),
    ("str.removeprefix(self, prefix)", STR, |_, a| {
        Ok(a.text(0)?.strip_prefix(a.text(1)?).unwrap_or(a.text(0)?).into())
    }),
    ("str.removesuffix(self, suffix)", STR, |_, a| {
        Ok(a.text(0)?.strip_suffix(a.text(1)?).unwrap_or(a.text(0)?).into())
    }),
    ("str.startswith(self, prefix, start?, end?)", BOOL, |_, a| {
        affixed(a, |text, part| text.starts_with(part))
    }),
    ("str.endswith(self, suffix, start?, end?)", BOOL, |_, a| affixed(a, |text, part| text.ends_with(part))),
    ("str.find(self, sub, start?, end?)", INT, |_, a| Ok(find(a, false)?.unwrap_or(Value::Int(-1)))),
    ("str.rfind(self, sub, start?, end?)", INT, |_, a| Ok(find(a, true)?.unwrap_or(Value::Int(-1)))),
    ("str.index(self, sub, start?, end?)", INT, |_, a| find(a, false)?.ok_or_else(|| absent(a))),
    ("str.rindex(self, sub, start?, end?)", INT, |_, a| find(a, true)?.ok_or_else(|| absent(a))),
    ("str.count(self, sub, start?, end?)", INT, |_, a| {
        let part = a.text(1)?;
        Ok(searched(a)?.map_or(0, |(_, text)| text.matches(part).count()).into())
    }),
    ("str.replace(self, old, new, count?)", STR, |e, a| {
        let (text, old, new) = (a.text(0)?, a.text(1)?, a.text(2)?);
        let count = text.matches(old).take(limit(a, 3)?).count();
        e.meter.expect(count.saturating_mul(new.len())).map(|()| text.replacen(old, new, count).into())
    }),
    ("str.split(self, sep?, maxsplit?)", STRS, |e, a| split(e, a, false)),
    ("str.rsplit(self, sep?, maxsplit?)", STRS, |e, a| split(e, a, true)),
    ("str.splitlines(self)", STRS, |e, a| gather(e, a.text(0)?.lines(), |_, line| Ok(line.into()))),
    ("str.partition(self, sep)", THREE, |_, a| {
        let (text, separator) = (a.text(0)?, separator(a, 1)?);
        Ok(triple(
            text.split_once(separator).map_or([text, "", ""], |(before, after)| [before, separator, after]),
        ))
    }),
    ("str.rpartition(self, sep)", THREE, |_, a| {
        let (text, separator) = (a.text(0)?, separator(a, 1)?);
        Ok(triple(
            text.rsplit_once(separator).map_or(["", "", text], |(before, after)| [before, separator, after]),
        ))
    }),
    ("str.join(self, items)", STR, join),
    ("str.format(self, *values, **named)", STR, |e, a| {
        value::interpolate(a.text(0)?, &a[1], &a[2], &mut e.meter).map(Value::from)
    }),
    ("str.ljust(self, width, fillchar?)", STR, |e, a| padded(e, a, |_, _| 0)),
    ("str.rjust(self, width, fillchar?)", STR, |e, a| padded(e, a, |padding, _| padding)),
    ("str.center(self, width, fillchar?)", STR, |e, a| {
        padded(e, a, |padding, width| padding / 2 + (padding & width & 1))
    }),
    ("str.zfill(self, width)", STR, |e, a| {
        let (sign, digits) = a.text(0)?.split_at(a.text(0)?.starts_with(['+', '-']).into());
        Ok([sign, &"0".repeat(padding(e, a)?), digits].concat().into())
    }),
    ("str.isdigit(self)", BOOL, |_, a| every(a, |letter| letter.is_ascii_digit())),
    ("str.isdecimal(self)", BOOL, |_, a| every(a, |letter| letter.is_ascii_digit())),
    ("str.isnumeric(self)", BOOL, |_, a| every(a, char::is_numeric)),
    ("str.isalpha(self)", BOOL, |_, a| every(a, char::is_alphabetic)),
    ("str.isalnum(self)", BOOL, |_, a| every(a, char::is_alphanumeric)),
    ("str.isspace(self)", BOOL, |_, a| every(a, char::is_whitespace)),
    ("str.isascii(self)", BOOL, |_, a| Ok(a.text(0)?.is_ascii().into())),
    ("str.islower(self)", BOOL, |_, a| cased(a, |_, _| false)),
    ("str.isupper(self)", BOOL, |_, a| cased(a, |_, _| true)),
    ("str.istitle(self)", BOOL, |_, a| cased(a, |before, _| !before.is_some_and(has_case))),
];

fn has_case(letter: char) -> bool {
    letter.is_lowercase() || letter.is_uppercase()
}

/// `upper` chooses each letter's case, from the letter before it and itself.
fn recase(args: Args, upper: fn(Option<char>, char) -> bool) -> Result<Value> {
    let (mut text, mut before) = (Str::new(), None);
    for letter in args.text(0)?.chars() {
        if upper(before.replace(letter), letter) {
            text.extend(letter.to_uppercase())
        } else {
            text.extend(letter.to_lowercase())
        }
    }
    Ok(text.into())
}

fn cased(args: Args, upper: fn(Option<char>, char) -> bool) -> Result<Value> {
    Ok((args.text(0)?.contains(has_case) && recase(args, upper)? == args[0]).into())
}

fn every(args: Args, test: fn(char) -> bool) -> Result<Value> {
    Ok((args[0].is_true() && args.text(0)?.chars().all(test)).into())
}

fn stripped(args: Args) -> Result<impl Fn(char) -> bool> {
    let listed = args.optional(1, Args::text)?.map(|letters| letters.chars().collect::<BTreeSet<_>>());
    Ok(move |letter: char| listed.as_ref().map_or(letter.is_whitespace(), |listed| listed.contains(&letter)))
}

/// The part of the text between `start` and `end`, and how many characters are before it.
fn searched<'a>(args: Args<'a>) -> Result<Option<(usize, &'a str)>> {
    let (text, start, end) = (args.text(0)?, args.optional(2, Args::int)?, args.optional(3, Args::int)?);
    if start.is_none() && end.is_none() {
        return Ok(Some((0, text)));
    }
    let length = text.chars().count();
    let place = |at: i64| if at < 0 { (at + length as i64).max(0) } else { at } as usize;
    let (start, end) = (start.map_or(0, place), end.map_or(length, place).min(length));
    let byte = |at| {
        if length == text.len() {
            at
        } else {
            text.char_indices().nth(at).map_or(text.len(), |(byte, _)| byte)
        }
    };
    Ok((start <= end).then(|| (start, &text[byte(start)..byte(end)])))
}

fn find(args: Args, last: bool) -> Result<Option<Value>> {
    let part = args.text(1)?;
    Ok(searched(args)?.and_then(|(before, text)| {
        let at = if last { text.rfind(part) } else { text.find(part) }?;
        Some((before + text[..at].chars().count()).into())
    }))
}

fn absent(args: Args) -> crate::Error {
    raise!(Value, "{} is not in {}", args[1].brief(), args[0].brief())
}

fn affixed(args: Args, test: fn(&str, &str) -> bool) -> Result<Value> {
    let choices =
        if let Value::Tuple(choices, _) = &args[1] { choices } else { std::slice::from_ref(&args[1]) };
    let searched = searched(args)?;
    for choice in choices {
        let Value::Str(part) = choice else { return Err(args.wrong(1, "text or a tuple of texts")) };
        if searched.is_some_and(|(_, text)| test(text, part)) {
            return Ok(true.into());
        }
    }
    Ok(false.into())
}

/// A count that is left out, or negative, is no limit.
fn limit(args: Args, position: usize) -> Result<usize> {
    Ok(args
        .optional(position, Args::int)?
        .and_then(|count| usize::try_from(count).ok())
        .unwrap_or(usize::MAX))
}

fn separator<'a>(args: Args<'a>, position: usize) -> Result<&'a str> {
    Some(args.text(position)?)
        .filter(|text| !text.is_empty())
        .ok_or_else(|| raise!(Value, "the separator is empty"))
}

fn triple(parts: [&str; 3]) -> Value {
    Value::tuple(parts.map(Value::from).into(), None)
}

fn split(evaluator: &mut Evaluator, args: Args, from_end: bool) -> Result<Value> {
    let (mut rest, separator, mut pieces) = (args.text(0)?, args.optional(1, separator)?, Vec::new());
    let most = limit(args, 2)?;
    loop {
        if separator.is_none() {
            rest = if from_end { rest.trim_end() } else { rest.trim_start() };
        }
        let cut = match (separator, from_end) {
            _ if pieces.len() == most => None,
            (Some(separator), false) => rest.split_once(separator),
            (Some(separator), true) => rest.rsplit_once(separator).map(|(before, after)| (after, before)),
            (None, false) => rest.split_once(char::is_whitespace),
            (None, true) => rest.rsplit_once(char::is_whitespace).map(|(before, after)| (after, before)),
        };
        let Some((piece, remainder)) = cut else { break };
        evaluator.meter.room_for(1)?;
        pieces.push(Value::from(piece));
        rest = remainder;
    }
    pieces.extend((separator.is_some() || !rest.is_empty()).then(|| rest.into()));
    if from_end {
        pieces.reverse();
    }
    Ok(pieces.into())
}

fn join(evaluator: &mut Evaluator, args: Args) -> Result<Value> {
    let (mut text, separator) = (Str::new(), args.text(0)?);
    for (index, item) in args[1].items()?.enumerate() {
        let Value::Str(piece) = item else {
            return Err(
                raise!(Type, "join needs texts, not {}", item.described()).with_hint("convert each with str")
            );
        };
        evaluator.meter.expect(text.len() + separator.len())?;
        text.push_str(if index > 0 { separator } else { "" });
        text.push_str(&piece);
    }
    Ok(text.into())
}

fn padding(evaluator: &mut Evaluator, args: Args) -> Result<usize> {
    let padding = (args.int(1)?.max(0) as usize).saturating_sub(args.text(0)?.chars().count());
    evaluator.meter.expect(padding.saturating_mul(4)).map(|()| padding)
}

/// `before` takes the padding and the width.
fn padded(evaluator: &mut Evaluator, args: Args, before: fn(usize, usize) -> usize) -> Result<Value> {
    let (fill, padding) = (args.optional(2, Args::text)?.unwrap_or(" "), padding(evaluator, args)?);
    if fill.chars().count() != 1 {
        return Err(args.wrong(2, "one character"));
    }
    let before = before(padding, args.int(1)? as usize);
    Ok([&fill.repeat(before), args.text(0)?, &fill.repeat(padding - before)].concat().into())
}
