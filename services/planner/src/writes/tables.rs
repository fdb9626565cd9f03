//! CREATE, ALTER, TRUNCATE and DROP of stored tables.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::sql::sqlparser::ast::*;
use weir_catalog::{Commit, Content, Object};
use weir_core::connectors::TableKind;
use weir_core::names::{Name, TableName};
use weir_core::storage::{Action, Alteration, Definition, Layout, Mode, check_name};
use weir_core::{Code, Result, Rows};
use weir_engine::{Scope, span_of};

use super::{Command, already_exists, unsupported};
use crate::session::Session;
use crate::sql::{Parameters, rename};
use crate::tables::{name_of, name_parts};

/// The names in `a`, `'a, b'`, `(a, b)` or `ARRAY['a', 'b']`.
fn names(expr: &Expr) -> Result<Vec<String>> {
    Ok(match expr {
        Expr::Identifier(name) => vec![name.value.clone()],
        Expr::Nested(inner) => names(inner)?,
        Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(list), .. }) => Layout::names(list),
        Expr::Tuple(items) | Expr::Array(Array { elem: items, .. }) => {
            let whole = |item: &Expr| match item {
                Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(name), .. }) => {
                    Ok(vec![name.clone()])
                }
                other => names(other),
            };
            items.iter().map(whole).collect::<Result<Vec<_>>>()?.concat()
        }
        other => {
            return Err(Code::InvalidQuery
                .error(format!("expected column names, found {other}"))
                .at(span_of(other.span())));
        }
    })
}

fn primary_key(constraint: &TableConstraint) -> Result<Vec<String>> {
    let TableConstraint::PrimaryKey(key) = constraint else { return Err(unsupported(constraint)) };
    Ok(key.columns.iter().map(|column| names(&column.column.expr)).collect::<Result<Vec<_>>>()?.concat())
}

fn layout(create: &CreateTable) -> Result<Layout> {
    let mut layout =
        Layout { partition_by: create.partition_by.as_deref().map(names).transpose()?, ..Layout::default() };
    for constraint in &create.constraints {
        layout.keys = Some(primary_key(constraint)?);
    }
    for column in &create.columns {
        for option in column.options.iter().map(|option| &option.option) {
            match option {
                ColumnOption::PrimaryKey(_) => {
                    layout.keys.get_or_insert_default().push(column.name.value.clone())
                }
                ColumnOption::NotNull => layout.not_null.push(column.name.value.clone()),
                _ => {}
            }
        }
    }
    let options = match &create.table_options {
        CreateTableOptions::None => &[][..],
        CreateTableOptions::With(options) => options,
        other => return Err(unsupported(other)),
    };
    for option in options {
        let SqlOption::KeyValue { key, value } = option else { return Err(unsupported(option)) };
        match key.value.to_lowercase().as_str() {
            "keys" => layout.keys = Some(names(value)?),
            "partition_by" => layout.partition_by = Some(names(value)?),
            "compression" => layout.compression = Some(names(value)?.concat().parse()?),
            other => {
                let error = Code::InvalidQuery.error(format!("unknown option {other}")).at(span_of(key.span));
                return Err(error.with_hint("a table takes keys, partition_by and compression"));
            }
        }
    }
    let is_plain = !create.external
        && create.location.is_none()
        && create.like.is_none()
        && create.clone.is_none()
        && create.hive_distribution == HiveDistributionStyle::NONE
        && create.file_format.is_none();
    if is_plain { Ok(layout) } else { Err(unsupported("this form of CREATE TABLE")) }
}

impl Session {
    fn field(&self, column: &ColumnDef) -> Result<Field> {
        let mut field =
            Field::new(&column.name.value, Scope::new(&self.state).data_type(&column.data_type)?, true);
        for option in column.options.iter().map(|option| &option.option) {
            match option {
                ColumnOption::NotNull => field.set_nullable(false),
                ColumnOption::Null | ColumnOption::PrimaryKey(_) | ColumnOption::Comment(_) => {}
                other => return Err(unsupported(other).at(span_of(column.name.span))),
            }
        }
        Ok(field)
    }

    pub(crate) async fn create_table(
        self: &Arc<Self>,
        create: CreateTable,
        parameters: &mut Parameters<'_>,
    ) -> Result<Command> {
        let (layout, target) =
            (layout(&create)?, self.target_of(&create.name, Some(create.temporary)).await?);
        let mode = match &target.object {
            Some(_) if create.if_not_exists => return Ok(Command::Counting(Box::pin(async { Ok(0) }))),
            Some(old) if !create.or_replace || old.kind() != TableKind::Table => {
                return Err(already_exists(old));
            }
            Some(_) => Mode::Replace,
            None => Mode::Create,
        };
        let declared = Arc::new(Schema::new(
            create.columns.iter().map(|column| self.field(column)).collect::<Result<Vec<_>>>()?,
        ));
        let plan = match create.query {
            Some(query) => self.plan_query(query, parameters, &[]).await?,
            None => crate::show::rows(arrow::array::RecordBatch::new_empty(declared.clone()))?,
        };
        match (declared.fields().len(), plan.schema().fields().len()) {
            (0, _) => Ok(self.write_plan((target, mode, layout), plan, |rows| rows)),
            (names, columns) if names == columns => {
                let plan =
                    rename(plan, declared.fields().iter().map(|field| field.name().clone()).collect())?;
                let sources = (0..columns).map(Some).collect();
                let schema = weir_core::types::all_nullable(&declared);
                Ok(self.write_plan((target, mode, layout), plan, |rows| {
                    weir_engine::conform(rows, schema, sources)
                }))
            }
            (names, columns) => Err(Code::InvalidQuery
                .error(format!("the table names {names} columns and its query has {columns}"))),
        }
    }

    pub(crate) async fn truncate(self: &Arc<Self>, truncate: Truncate) -> Result<Command> {
        let ([table], None) = (&truncate.table_names[..], &truncate.partitions) else {
            return Err(unsupported("TRUNCATE of partitions or of several tables"));
        };
        let target = self.table_target(&table.name).await?;
        self.require_whole_target(&target, "truncate it")?;
        let Definition { columns, keys, partition_by, compression, .. } =
            target.existing()?.definition()?.clone();
        let not_null = columns
            .fields()
            .iter()
            .filter(|field| !field.is_nullable())
            .map(|field| field.name().clone())
            .collect();
        let layout = Layout {
            keys: Some(keys),
            partition_by: Some(partition_by),
            compression: Some(compression),
            not_null,
        };
        let session = self.clone();
        Ok(Command::silent((), async move {
            session.write(target, Mode::Replace, layout, Rows::empty(columns)).await.map(drop)
        }))
    }

    pub(crate) async fn alter_table(self: &Arc<Self>, alter: AlterTable) -> Result<Command> {
        let target = self.target_of(&alter.name, None).await?;
        self.require_whole_target(&target, "alter it")?;
        if alter.if_exists && target.object.is_none() {
            return Ok(Command::nothing());
        }
        let (table, services) = (
            target.existing().map_err(|error| error.at(span_of(alter.name.span())))?.clone(),
            self.services.clone(),
        );
        if let [
            AlterTableOperation::RenameTable {
                table_name: RenameTableNameKind::To(name) | RenameTableNameKind::As(name),
            },
        ] = &alter.operations[..]
        {
            self.require_admin("rename a table")?;
            let address = self.home_address(&name_parts(name)).await?;
            check_name(&address.name)?;
            let schema = match &address.schema {
                Some(schema) if table.expires.is_none() => {
                    self.find_schema(schema).await?.filter(|found| !found.contains(':'))
                }
                Some(_) => None,
                None => Some(table.name.schema.clone()),
            };
            let schema = schema.ok_or_else(|| {
                Code::UnknownSchema.error(format!("{} can't move to that schema", table.short_name()))
            })?;
            let mut renamed = Object {
                name: TableName { schema, name: address.name.text, ..table.name.clone() },
                ..table.clone()
            };
            if let (Content::Table(definition), None) = (&mut renamed.content, table.expires) {
                definition.origins.insert(table.name.clone());
            }
            let commit = Commit { old: Some(table), new: Some(renamed), ..Commit::default() };
            return Ok(Command::silent(
                target,
                async move { services.catalog.commit(commit).await.map(drop) },
            ));
        }
        let mut alterations = Vec::new();
        for operation in &alter.operations {
            alterations.extend(self.alterations(operation, table.definition()?)?);
        }
        if alterations.is_empty() {
            return Ok(Command::nothing());
        }
        Ok(Command::silent(target, async move {
            services.storage.act(&table.name, Action::Alter(alterations)).await.map(drop)
        }))
    }

    fn alterations(&self, operation: &AlterTableOperation, table: &Definition) -> Result<Vec<Alteration>> {
        let find = |name: &Ident| {
            table
                .column(&name_of(name))
                .map(|index| table.columns.field(index).clone())
                .map_err(|error| error.at(span_of(name.span)))
        };
        let change = |old: Field, new: &dyn Fn(Field) -> Field| {
            vec![Alteration::Change(old.name().clone(), new(old).into())]
        };
        Ok(match operation {
            AlterTableOperation::AddColumn { column_def, if_not_exists, .. } => {
                match table.column(&Name::unquoted(&column_def.name.value)) {
                    Ok(_) if *if_not_exists => Vec::new(),
                    Ok(_) => {
                        return Err(Code::AlreadyExists
                            .error(format!("the column {} already exists", column_def.name.value)));
                    }
                    Err(_) => vec![Alteration::Add(self.field(column_def)?.into())],
                }
            }
            AlterTableOperation::DropColumn { column_names, if_exists, .. } => {
                let found = column_names.iter().map(find).filter(|found| found.is_ok() || !if_exists);
                found.map(|field| Ok(Alteration::Drop(field?.name().clone()))).collect::<Result<_>>()?
            }
            AlterTableOperation::RenameColumn { old_column_name, new_column_name } => {
                change(find(old_column_name)?, &|field| field.with_name(&new_column_name.value))
            }
            AlterTableOperation::AlterColumn {
                column_name,
                op: AlterColumnOperation::SetDataType { data_type, using: None, .. },
            } => {
                let data_type = Scope::new(&self.state).data_type(data_type)?;
                change(find(column_name)?, &|field| field.with_data_type(data_type.clone()))
            }
            AlterTableOperation::AlterColumn {
                column_name,
                op: op @ (AlterColumnOperation::SetNotNull | AlterColumnOperation::DropNotNull),
            } => change(find(column_name)?, &|field| {
                field.with_nullable(*op == AlterColumnOperation::DropNotNull)
            }),
            AlterTableOperation::AddConstraint { constraint, .. } => {
                vec![Alteration::SetKeys(primary_key(constraint)?)]
            }
            AlterTableOperation::DropPrimaryKey { .. } => vec![Alteration::SetKeys(Vec::new())],
            other => return Err(unsupported(format!("ALTER TABLE {other}"))),
        })
    }

    /// Checks every name before it drops any.
    pub(crate) async fn drop_objects(
        self: &Arc<Self>,
        names: &[ObjectName],
        kind: ObjectType,
        if_exists: bool,
    ) -> Result<Command> {
        let mut doomed = Vec::new();
        for name in names {
            let target = self.target_of(name, None).await?;
            self.require_whole_target(&target, "drop it")?;
            match target.existing() {
                // A view is a table to those who only read it, but no table goes by a slip of the word.
                Ok(object) if kind == ObjectType::View && object.kind() == TableKind::Table => {
                    return Err(Code::InvalidQuery
                        .error(format!("{name} is a table, not a view"))
                        .with_hint("use DROP TABLE"));
                }
                Ok(object) => doomed.push(object.name.clone()),
                Err(_) if if_exists => {}
                Err(error) => return Err(error.at(span_of(name.span()))),
            }
        }
        let session = self.clone();
        Ok(Command::silent((), async move { session.drop_all(doomed).await }))
    }

    /// One lock at a time, so that two statements can't wait for each other.
    pub(crate) async fn drop_all(&self, names: Vec<TableName>) -> Result<()> {
        let services = &self.services;
        for name in names {
            let _lock = services.catalog.lock_table(&name).await?;
            match services.catalog.object(&name).await? {
                Some(view) if view.definition().is_err() => {
                    drop(services.catalog.commit(Commit { old: Some(view), ..Commit::default() }).await?)
                }
                Some(_) => drop(services.storage.act(&name, Action::Drop).await?),
                None => {}
            }
        }
        services.free_persisted().await
    }
}
