//! The schema that a table has after a write. Files find their columns by id, so most changes leave them alone.

pub(crate) mod retyped;

use arrow::datatypes::{DataType, Field as ArrowField};
use merge_core::{Column, Error, ErrorKind, Result, TablePlan};

use super::metadata::Metadata;
use super::schema::{Field, Primitive, Schema, Type};

/// The last field id that a table has given out.
struct Ids(i32);

/// A table's schema after a plan.
pub(crate) struct Evolved {
    pub(crate) schema: Schema,
    pub(crate) last_column_id: i32,
    /// The new id and the old one of each column that is replaced, or gets a type which Iceberg cannot promote to.
    pub(crate) retyped: Vec<(i32, i32)>,
}

pub(crate) fn new_schema(columns: &[Column]) -> Result<Evolved> {
    let mut ids = Ids(0);
    let fields = ids.fields(columns.iter().map(Column::field))?;
    Ok(Evolved { schema: Schema { fields, ..Schema::default() }, last_column_id: ids.0, retyped: Vec::new() })
}

/// The schema without the columns that the plan drops, and with the names that it gives.
pub(crate) fn with_names_of(schema: &Schema, plan: &TablePlan) -> Schema {
    let kept = schema.fields.iter().filter(|field| !plan.dropped_columns().contains(&field.name));
    let fields =
        kept.zip(plan.kept_columns()).map(|(field, own)| Field { name: own.name().to_owned(), ..field.clone() });
    Schema { fields: fields.collect(), ..schema.clone() }
}

pub(crate) fn evolve(metadata: &Metadata, plan: &TablePlan) -> Result<Evolved> {
    let (before, mut ids, mut retyped) = (metadata.schema()?, Ids(metadata.last_column_id), Vec::new());
    let mut schema = with_names_of(before, plan);
    for (field, column) in schema.fields.iter_mut().zip(plan.table().columns()) {
        if !ids.widen(field, column.data_type())? {
            let new = successor(metadata, field, ids.fields([column.field()])?.remove(0))?;
            retyped.push((new.id, field.id));
            *field = new;
        }
    }
    for new in ids.fields(plan.new_columns().iter().map(Column::field))? {
        let is_replaced = plan.clears() && plan.dropped_columns().contains(&new.name);
        let old = before.fields.iter().find(|old| is_replaced && old.name == new.name);
        retyped.extend(old.map(|old| (new.id, old.id)));
        schema.fields.push(new);
    }
    for (id, user) in metadata.used_field_ids()? {
        if let (Some(path), None) = (before.path_to(id), schema.path_to(id)) {
            return Err(needed_by(&format!("the table's {user}"), path[0]));
        }
    }
    check_partition_names(metadata, before, &schema)?;
    Ok(Evolved { schema, last_column_id: ids.0, retyped })
}

/// Java cannot open a table in which a column has the name of another column's partition.
fn check_partition_names(metadata: &Metadata, before: &Schema, after: &Schema) -> Result<()> {
    for partition in metadata.partition_specs.iter().flat_map(|spec| &spec.fields) {
        let clashes = |own: &Field| own.name == partition.name && Some(own.id) != partition.source_id;
        if after.fields.iter().any(clashes) && !before.fields.iter().any(clashes) {
            let cause = "one of the table's partitions has that name";
            return Err(Error::schema(cause, "give the column another, as with --rename").in_column(&partition.name));
        }
    }
    Ok(())
}

fn needed_by(user: &str, column: &Field) -> Error {
    Error::unsupported(format!("{user} depends on it"), "add another column, or write to a new table")
        .in_column(&column.name)
}

/// The `new` field that takes the place of an `old` one, with that one's description.
fn successor(metadata: &Metadata, old: &Field, mut new: Field) -> Result<Field> {
    if old.has_write_default() {
        return Err(needed_by("the type cannot change, since the column's default", old));
    }
    // Its files would lack the new field.
    if let Some(name) = metadata.other_branch() {
        return Err(needed_by(&format!("the type cannot change, since the branch `{name}`"), old));
    }
    new.other.extend(old.other.get_key_value("doc").map(|(key, doc)| (key.clone(), doc.clone())));
    Ok(new)
}

impl Ids {
    /// New fields. All of one struct are numbered before anything inside them, as catalogs do.
    fn fields<'a>(&mut self, wanted: impl IntoIterator<Item = &'a ArrowField>) -> Result<Vec<Field>> {
        let numbered: Vec<(i32, &ArrowField)> = (self.0 + 1..).zip(wanted).collect();
        self.0 += numbered.len() as i32;
        let field = |(id, own): (i32, &ArrowField)| {
            let field_type = self.type_of(own.data_type()).map_err(|error| error.in_column(own.name()))?;
            let mut field = Field::new(id, own.name(), !own.is_nullable(), field_type);
            field.other.extend(own.metadata().get("comment").map(|doc| ("doc".to_owned(), doc.as_str().into())));
            Ok(field)
        };
        numbered.into_iter().map(field).collect()
    }

    fn type_of(&mut self, data_type: &DataType) -> Result<Type> {
        let unknown = || Error::new(ErrorKind::Unsupported, format!("Iceberg has no type for {data_type}"));
        let mut children = self.fields(children_of(data_type))?;
        Ok(match data_type {
            DataType::Struct(_) if children.is_empty() => {
                return Err(Error::unsupported("Parquet has no struct without members", "drop the column"));
            }
            DataType::Struct(_) => Type::Struct(children),
            DataType::List(_) => Type::List(children.remove(0).into()),
            DataType::Map(..) => Type::Map(children.try_into().map_err(|_| unknown())?),
            other => Primitive::of(other).ok_or_else(unknown)?.into(),
        })
    }

    /// Gives a field the `wanted` type, and returns true, if its files can stay as they are.
    fn widen(&mut self, field: &mut Field, wanted: &DataType) -> Result<bool> {
        let (own, inner) = (field.primitive(), children_of(wanted));
        let children = match &mut field.field_type {
            Type::Struct(members) if matches!(wanted, DataType::Struct(_)) => {
                members.extend(self.fields(inner.iter().skip(members.len()).copied())?);
                members.as_mut_slice()
            }
            Type::List(element) if matches!(wanted, DataType::List(_)) => std::slice::from_mut(element.as_mut()),
            Type::Map(pair) if matches!(wanted, DataType::Map(..)) => pair.as_mut_slice(),
            _ if own.is_some_and(|own| own.data_type() == *wanted) => return Ok(true),
            old => {
                let promoted = Primitive::of(wanted).filter(|new| own.is_some_and(|own| is_promotion(own, *new)));
                return Ok(promoted.map(|new| *old = new.into()).is_some());
            }
        };
        let mut are_kept = children.len() == inner.len();
        for (child, wanted) in children.iter_mut().zip(inner) {
            are_kept &= self.widen(child, wanted.data_type())?;
        }
        Ok(are_kept)
    }
}

fn children_of(data_type: &DataType) -> Vec<&ArrowField> {
    match data_type {
        DataType::Struct(members) => members.iter().map(AsRef::as_ref).collect(),
        DataType::List(item) => vec![item],
        DataType::Map(entries, _) => children_of(entries.data_type()),
        _ => Vec::new(),
    }
}

fn is_promotion(from: Primitive, to: Primitive) -> bool {
    match (from, to) {
        (Primitive::Decimal(few, scale), Primitive::Decimal(more, same)) => few < more && scale == same,
        pair => matches!(pair, (Primitive::Int, Primitive::Long) | (Primitive::Float, Primitive::Double)),
    }
}
