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
    /// Whether the database takes two values for equal only if they are the same bytes to us.
    pub(crate) compares_exactly: bool,
}

pub(crate) fn locations(rows: Vec<[String; 2]>) -> Vec<Location> {
    rows.into_iter().map(|[schema, name]| Location { schema, name }).collect()
}

pub(crate) fn lossy(bytes: Option<&[u8]>) -> String {
    String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned()
}
