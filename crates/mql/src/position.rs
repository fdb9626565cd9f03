//! What the text around an item makes of it.

use std::ops::Range;

use crate::{Fragment, Token};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Position {
    /// After FROM or JOIN.
    Table,
    /// Where a whole SELECT could stand, and `bracketed` if the text has the brackets for one.
    Query {
        bracketed: bool,
    },
    /// After IN, or among its values.
    List {
        bracketed: bool,
    },
    Value,
}

const CLAUSES: &[&str] =
    &["SELECT", "FROM", "JOIN", "WHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "WINDOW", "VALUES"];
const BEFORE_CONDITION: &[&str] = &["WHERE", "AND", "OR", "ON", "HAVING"];
const AFTER_CONDITION: &[&str] =
    &["AND", "OR", "GROUP", "HAVING", "ORDER", "LIMIT", "UNION", "FETCH", "JOIN", "WHERE", "WINDOW"];

impl Fragment {
    fn solid(&self, indices: impl Iterator<Item = usize>) -> impl Iterator<Item = (usize, &Token)> {
        indices.map(|index| (index, self.items[index].place())).filter(|(_, token)| !token.is_blank())
    }

    /// The tokens on the item's own level of brackets, going away from it, and then the bracket that ends the level.
    fn level(&self, index: usize, forwards: bool) -> impl Iterator<Item = (usize, &Token)> {
        let (inward, outward, count) =
            if forwards { ("(", ")", self.items.len() - index - 1) } else { (")", "(", index) };
        let mut depth = 0;
        let tokens =
            self.solid((1..=count).map(move |step| if forwards { index + step } else { index - step }));
        let with_depth = tokens.map_while(move |(index, token)| {
            let before = depth;
            depth += i32::from(token.is(inward)) - i32::from(token.is(outward));
            (before >= 0).then_some((before == 0, index, token))
        });
        with_depth.filter(|(on_level, ..)| *on_level).map(|(_, index, token)| (index, token))
    }

    /// The word before the bracket that holds the item, such as a function's name.
    fn enclosing_word(&self, index: usize) -> Option<&Token> {
        let (open, _) = self.level(index, false).find(|(_, token)| token.is("("))?;
        self.solid((0..open).rev()).next().map(|(_, token)| token)
    }

    pub fn is_in_coalesce(&self, index: usize) -> bool {
        self.enclosing_word(index).is_some_and(|word| word.is_any(&["COALESCE", "IFNULL", "NVL"]))
    }

    pub fn position(&self, index: usize) -> Position {
        let mut before = self.solid((0..index).rev()).map(|(_, token)| token);
        let (Some(previous), earlier) = (before.next(), before.next()) else {
            return Position::Query { bracketed: true };
        };
        let earlier_is = |words: &[&str]| earlier.is_some_and(|token| token.is_any(words));
        let mut clauses =
            self.level(index, false).map(|(_, token)| token).filter(|token| token.is_any(CLAUSES));
        let alone = previous.is("(")
            && self
                .solid(index + 1..self.items.len())
                .next()
                .is_some_and(|(_, next)| next.is_any(&[")", "UNION", "EXCEPT", "INTERSECT"]));
        match () {
            () if previous.is("IN") => Position::List { bracketed: false },
            () if previous.is("EXISTS") => Position::Query { bracketed: false },
            () if previous.is_any(&["UNION", "EXCEPT", "INTERSECT"])
                || earlier_is(&["UNION", "EXCEPT", "INTERSECT"]) && previous.is_any(&["ALL", "DISTINCT"]) =>
            {
                Position::Query { bracketed: true }
            }
            () if previous.is("(")
                && earlier_is(&["IN"])
                && (alone || matches!(self.items[index], crate::Item::Parameter { .. })) =>
            {
                Position::List { bracketed: true }
            }
            () if alone && earlier_is(&["EXISTS", "AS", "FROM", "JOIN"]) => {
                Position::Query { bracketed: true }
            }
            () if previous.is("JOIN") => Position::Table,
            // Not the FROM of IS DISTINCT FROM, or of EXTRACT, which has no SELECT before it.
            () if previous.is("FROM")
                && !earlier_is(&["DISTINCT"])
                && (earlier.is_none() || clauses.any(|token| token.is("SELECT"))) =>
            {
                Position::Table
            }
            () if previous.is(",")
                && clauses.next().is_some_and(|clause| clause.is_any(&["FROM", "JOIN"])) =>
            {
                Position::Table
            }
            () => Position::Value,
        }
    }

    /// The items of `x > item`, `item < x` or `x NOT IN item`, if that is a whole condition.
    pub fn plain_comparison(&self, index: usize) -> Option<Range<usize>> {
        let mut own = index..index + 1;
        while let (Some((open, left)), Some((close, right))) =
            (self.solid((0..own.start).rev()).next(), self.solid(own.end..self.items.len()).next())
            && left.is("(")
            && right.is(")")
            && self.solid((0..open).rev()).next().is_none_or(|(_, word)| {
                word.kind != crate::Kind::Word || word.is("IN") || word.is_any(BEFORE_CONDITION)
            })
        {
            own = open..close + 1;
        }
        let start = self
            .level(own.start, false)
            .find(|(_, token)| token.is_any(BEFORE_CONDITION) || token.is("("))?
            .0
            + 1;
        let end =
            self.level(own.end - 1, true).find(|(_, token)| token.is_any(AFTER_CONDITION) || token.is(")"));
        let end = end.map_or(self.items.len(), |(boundary, _)| boundary);
        let left: Vec<_> =
            self.level(own.start, false).take_while(|(at, _)| *at >= start).map(|(_, token)| token).collect();
        let right: Vec<_> =
            self.level(own.end - 1, true).take_while(|(at, _)| *at < end).map(|(_, token)| token).collect();
        // An operator, read away from the item, and then one operand.
        let compares = |side: &[&Token], operator: &[&str]| {
            let not_operand = |token: &&Token| {
                token.is_any(CLAUSES)
                    || token.is_any(&[",", "<", ">", "=", "NOT", "IS", "WHEN", "THEN", "END"])
            };
            side.len() > operator.len()
                && side.iter().zip(operator).all(|(token, word)| token.is(word))
                && !side[operator.len()..].iter().any(not_operand)
        };
        let plain = right.is_empty()
            && [&[">"][..], &["=", ">"], &["IN", "NOT"]].iter().any(|operator| compares(&left, operator))
            || left.is_empty() && [&["<"][..], &["<", "="]].iter().any(|operator| compares(&right, operator));
        plain.then_some(start..end)
    }
}
