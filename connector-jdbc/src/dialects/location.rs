//! Where a table is, and how the database has its columns.

use merge_core::Column;
use merge_core::kit::sql::fingerprint;
use merge_core::sql::Dialect;

/// Where a table is or will be, as the database spells it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Location {
    /// Empty where the database has no schemas.
    pub(crate) schema: String,
    pub(crate) name: String,
}

impl Location {
    pub(crate) fn quoted(&self, vendor: &dyn Dialect) -> String {
        if self.schema.is_empty() {
            vendor.quote(&self.name)
        } else {
            format!("{}.{}", vendor.quote(&self.schema), vendor.quote(&self.name))
        }
    }

    /// Another table of the same schema.
    pub(crate) fn beside(&self, name: &str) -> Self {
        Self { schema: self.schema.clone(), name: name.to_owned() }
    }

    /// The same for all spellings of a name that does not exist yet, so that its creators take turns.
    pub(crate) fn fingerprint(&self) -> u64 {
        fingerprint(&format!("{}\0{}", self.schema, self.name).to_lowercase())
    }
}

/// A column as the database has it.
#[derive(Debug, Clone)]
pub(crate) struct StoredColumn {
    pub(crate) column: Column,
    /// The type for its stage column, which must compare as the column does.
    pub(crate) stage_type: String,
    /// Its type as the database names it, where the dialect needs that again.
    pub(crate) declared: String,
    /// Whether the database takes two values for equal only if they are the same bytes to us.
    pub(crate) compares_exactly: bool,
}

/// The two tables of a foreign key.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Child,
    Parent,
}

/// A foreign key, by which the rows of a child refer to those of a parent.
#[derive(Debug, Clone)]
pub(crate) struct ForeignKey {
    pub(crate) child: Location,
    pub(crate) parent: Location,
    /// Pairs of a column of the child and the parent's column that it refers to.
    pub(crate) columns: Vec<[String; 2]>,
    /// Whether deleting a parent, or updating those columns of it, changes its children.
    pub(crate) acts_on_delete: bool,
    pub(crate) acts_on_update: bool,
}

/// The keys in a catalog's rows. Each row has a key's name, the schemas and names of its child and its parent, a pair of
/// columns, and the rules for a delete and an update.
pub(crate) fn foreign_keys(mut rows: Vec<[String; 9]>) -> Vec<ForeignKey> {
    rows.sort();
    let acts = |rule: &str| !["NO ACTION", "RESTRICT"].contains(&rule);
    let of_rows = |rows: &[[String; 9]]| {
        let [_, child_schema, child, parent_schema, parent, _, _, on_delete, on_update] = rows[0].clone();
        ForeignKey {
            child: Location { schema: child_schema, name: child },
            parent: Location { schema: parent_schema, name: parent },
            columns: rows.iter().map(|row| [row[5].clone(), row[6].clone()]).collect(),
            acts_on_delete: acts(&on_delete),
            acts_on_update: acts(&on_update),
        }
    };
    rows.chunk_by(|left, right| left[..5] == right[..5]).map(of_rows).collect()
}

/// What stands between a statement and a table's rows, so that the statement's own count may not tell its effect.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Interference {
    /// Whether policies may hide rows from the user.
    pub(crate) has_policies: bool,
    /// Whether triggers or rules may do a statement's work in its place.
    pub(crate) has_triggers: bool,
}

/// A stage's column, and the table's column that it is for.
pub(crate) type Staged<'a> = (String, &'a StoredColumn);

/// For one text, the database's own spelling of it, or why it would not keep it.
pub(crate) type Parsed = Result<String, String>;

pub(crate) fn locations(rows: Vec<[String; 2]>) -> Vec<Location> {
    rows.into_iter().map(|[schema, name]| Location { schema, name }).collect()
}

pub(crate) fn lossy(bytes: Option<&[u8]>) -> String {
    String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned()
}
