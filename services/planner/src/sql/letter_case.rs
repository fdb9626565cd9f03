//! Respells unquoted names, so that DataFusion, which matches exactly, finds the one that differs in letter case.
//!
//! Most are settled at once, against all the names that the query can see. Where those hold several spellings,
//! only planning knows which is in scope, so its error names the one to repair.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, SchemaError};
use datafusion::sql::sqlparser::ast::*;
use weir_core::Result;
use weir_core::names::Name;
use weir_engine::{Scope, span_of};

/// Makes a name in a subquery fail to plan, so that its repair can prefer the subquery's own `id`
/// to an `ID` of the outer query.
const UNDECIDED: char = '\u{2}';

#[derive(Default)]
struct Spellings(HashMap<String, Vec<String>>);

impl Spellings {
    fn add(&mut self, name: &str) {
        let known = self.0.entry(name.to_lowercase()).or_default();
        if !known.iter().any(|spelling| spelling == name) {
            known.push(name.into());
        }
    }

    fn add_alias(&mut self, alias: &TableAlias) {
        self.add(&alias.name.value);
        alias.columns.iter().for_each(|column| self.add(&column.name.value));
    }

    fn mark_undecided(&self, parts: &mut [Ident]) {
        if let [name @ Ident { quote_style: None, .. }] = parts
            && self.0.get(&name.value.to_lowercase()).is_some_and(|known| known.len() > 1)
        {
            name.value.push(UNDECIDED);
        }
    }

    fn respell(&self, name: &mut Ident) {
        if let (None, Some([only])) =
            (name.quote_style, self.0.get(&name.value.to_lowercase()).map(Vec::as_slice))
        {
            name.value.clone_from(only);
        }
    }
}

/// Collects the names that the query itself introduces.
impl Visitor for Spellings {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Infallible> {
        query.with.iter().flat_map(|with| &with.cte_tables).for_each(|cte| self.add_alias(&cte.alias));
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Infallible> {
        for item in &select.projection {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                self.add(&alias.value);
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Infallible> {
        match table {
            TableFactor::Table { alias: Some(alias), .. }
            | TableFactor::Derived { alias: Some(alias), .. }
            | TableFactor::Pivot { alias: Some(alias), .. }
            | TableFactor::Unpivot { alias: Some(alias), .. }
            | TableFactor::UNNEST { alias: Some(alias), .. }
            | TableFactor::NestedJoin { alias: Some(alias), .. } => self.add_alias(alias),
            TableFactor::Table { name, .. } => {
                name.0.iter().filter_map(|part| part.as_ident()).for_each(|part| self.add(&part.value))
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

pub(super) fn match_ctes(statement: &mut Statement) {
    struct Ctes(Spellings);

    impl VisitorMut for Ctes {
        type Break = Infallible;

        fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
            query
                .with
                .iter()
                .flat_map(|with| &with.cte_tables)
                .for_each(|cte| self.0.add(&cte.alias.name.value));
            ControlFlow::Continue(())
        }

        fn pre_visit_relation(&mut self, name: &mut ObjectName) -> ControlFlow<Infallible> {
            if let [ObjectNamePart::Identifier(name)] = &mut name.0[..] {
                self.0.respell(name);
            }
            ControlFlow::Continue(())
        }
    }

    let _ = VisitMut::visit(statement, &mut Ctes(Spellings::default()));
}

pub(super) fn match_known_names(statement: &mut Statement, scope: &Scope) {
    let mut spellings = Spellings::default();
    let _ = Visit::visit(statement, &mut spellings);
    for table in scope.tables.values().flatten() {
        table.schema().flattened_fields().iter().for_each(|field| spellings.add(field.name()));
    }
    for_each_column(statement, |parts| parts.iter_mut().for_each(|part| spellings.respell(part)));
    if spellings.0.values().any(|known| known.len() > 1) {
        let _ = visit_expressions_mut(statement, |expr| {
            if let Expr::Subquery(query)
            | Expr::Exists { subquery: query, .. }
            | Expr::InSubquery { subquery: query, .. } = expr
            {
                for_each_column(query, |parts| spellings.mark_undecided(parts));
            }
            ControlFlow::<()>::Continue(())
        });
    }
}

/// Returns whether `error` was about a name that is now respelt.
pub(super) fn repair(statement: &mut Statement, error: &DataFusionError) -> Result<bool> {
    let mut repaired = false;
    for error in error.iter() {
        let DataFusionError::SchemaError(error, _) = error.find_root() else { continue };
        let SchemaError::FieldNotFound { field, valid_fields } = error.as_ref() else { continue };
        let table = field.relation.as_ref().map(|relation| Name::unquoted(relation.table()));
        let in_table = valid_fields.iter().filter(|valid| {
            table
                .as_ref()
                .is_none_or(|table| valid.relation.as_ref().is_some_and(|found| table.matches(found.table())))
        });
        let place =
            field.spans().first().and_then(|span| weir_core::Span::new(span.start.line, span.start.column));
        let typed = field.name.trim_end_matches(UNDECIDED);
        let name = Name::unquoted(typed).pick(in_table.clone().map(|valid| valid.name.as_str()));
        let name = name.map_err(|error| error.at(place))?;
        let valid = in_table.clone().find(|valid| Some(valid.name.as_str()) == name);
        for_each_column(statement, |parts| {
            let here = place.is_none() || parts.first().and_then(|first| span_of(first.span)) == place;
            let Some(last) = parts.last_mut().filter(|last| here && last.value == field.name) else { return };
            repaired |= last.value != typed;
            last.value = typed.into();
            let right =
                [name, valid.and_then(|valid| valid.relation.as_ref()).map(|relation| relation.table())];
            for (part, right) in parts.iter_mut().rev().zip(right.into_iter().flatten()) {
                if part.quote_style.is_none()
                    && part.value != right
                    && Name::unquoted(&part.value).matches(right)
                {
                    // Quoted, it is never repaired again, so the repairs end.
                    (part.value, part.quote_style, repaired) = (right.into(), Some('"'), true);
                }
            }
        });
    }
    Ok(repaired)
}

fn for_each_column(statement: &mut impl VisitMut, change: impl FnMut(&mut [Ident])) {
    let _ = VisitMut::visit(statement, &mut Columns(change));
}

struct Columns<F>(F);

impl<F: FnMut(&mut [Ident])> Columns<F> {
    fn each_part(&mut self, name: &mut ObjectName) {
        for part in &mut name.0 {
            if let ObjectNamePart::Identifier(part) = part {
                self.0(std::slice::from_mut(part));
            }
        }
    }

    fn wildcard(&mut self, options: &mut WildcardAdditionalOptions) {
        match &mut options.opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => self.each_part(name),
            Some(ExcludeSelectItem::Multiple(names)) => {
                names.iter_mut().for_each(|name| self.each_part(name))
            }
            None => {}
        }
        let except = options
            .opt_except
            .iter_mut()
            .flat_map(|e| std::iter::once(&mut e.first_element).chain(&mut e.additional_elements));
        let replace = options
            .opt_replace
            .iter_mut()
            .flat_map(|replace| &mut replace.items)
            .map(|item| &mut item.column_name);
        except.chain(replace).for_each(|name| self.0(std::slice::from_mut(name)));
    }
}

impl<F: FnMut(&mut [Ident])> VisitorMut for Columns<F> {
    type Break = Infallible;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        match expr {
            Expr::Identifier(name) => self.0(std::slice::from_mut(name)),
            Expr::CompoundIdentifier(parts) => self.0(parts),
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        for item in &mut select.projection {
            match item {
                SelectItem::Wildcard(options) => self.wildcard(options),
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    options,
                ) => {
                    self.each_part(table);
                    self.wildcard(options);
                }
                _ => {}
            }
        }
        ControlFlow::Continue(())
    }
}
