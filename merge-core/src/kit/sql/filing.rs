//! Files a table's record and its batch ids under an id that follows the table, and not its name.
//!
//! The id is the table's first name, where that is free. A ledger of format 1 goes by names, and so needs no rewriting.

use super::ledger::Ledger;
use super::query::fingerprint;
use super::record_table::{FILING_TABLE, Namespace, forget, read_entries};
use crate::contract::{Entries, RecordQuery, Result};

/// What tells a table from others that have had its name.
#[derive(Debug, Clone, PartialEq)]
pub enum Identity {
    /// There is no such table.
    Absent,
    /// The database cannot tell, so the name has to.
    Unknown,
    /// It lacks the mark that a write gives a table, and so is not one that had a mark.
    Unmarked,
    /// `SCOPE:VALUE`. Values of another scope say nothing, as after the whole database has been restored from a dump.
    Known(String),
}

/// How the filing table spells an identity that is not known, and the name of a table that has given it up.
const NONE: &str = "-";

impl Identity {
    fn text(&self) -> &str {
        if let Self::Known(text) = self { text } else { NONE }
    }

    /// Whether this may be the table that was filed with the `earlier` identity, although the two differ.
    fn may_be(&self, earlier: &str) -> bool {
        match self {
            Self::Absent => false,
            Self::Unknown => true,
            Self::Unmarked => earlier == NONE,
            Self::Known(own) => own.split(':').next() != earlier.split(':').next(),
        }
    }
}

/// A row of the filing table.
#[derive(Debug, Clone, PartialEq)]
struct Row {
    id: String,
    name: String,
    identity: String,
}

/// Where one table's record is filed, or is to be.
#[derive(Debug, Clone, PartialEq)]
pub struct Filing {
    /// What the record's tables and the ledger call the table.
    pub id: String,
    /// Whether what is filed under that id belongs to an earlier table.
    pub is_fresh: bool,
    name: String,
    /// The table's own row.
    row: Option<Row>,
    /// The row of another table that had the name, and whether that table lives on under another.
    displaced: Option<(Row, bool)>,
}

impl Filing {
    /// Finds the filing of the table that has this name and identity now. It changes nothing.
    ///
    /// # Errors
    /// Those of the database.
    pub async fn find(schema: &impl Namespace, name: &str, identity: &Identity) -> Result<Self> {
        let ([id, own_name, own_identity], table) = (columns(schema), schema.quoted(FILING_TABLE));
        let sql = format!(
            "SELECT {id}, {own_name}, {own_identity} FROM {table} WHERE {id} = ? OR {own_name} = ? OR {own_identity} = ? ORDER BY 1"
        );
        let known = if let Identity::Known(text) = identity { text } else { "?" };
        let rows = schema.select(&sql, &[name, name, known]).await?;
        let rows: Vec<Row> = rows.into_iter().map(|[id, name, identity]| Row { id, name, identity }).collect();
        let is_current =
            |row: &Row| row.name == name && row.identity == identity.text() && *identity != Identity::Absent;
        let tables =
            if rows.is_empty() || rows.iter().any(is_current) { Vec::new() } else { schema.identities().await? };
        Ok(Self::among(&rows, &tables, name, identity))
    }

    /// The filing, given the `rows` that may be the table's, and the identities that the schema's `tables` have now.
    fn among(rows: &[Row], tables: &[(String, String)], name: &str, identity: &Identity) -> Self {
        let has = |row: &Row, under_its_name: bool| {
            tables.iter().any(|(name, identity)| *identity == row.identity && (*name == row.name) == under_its_name)
        };
        let named = rows.iter().find(|row| row.name == name);
        let is_same = |row: &&Row| row.identity == identity.text() && *identity != Identity::Absent;
        // A copy may have the mark of its original, which then still has it too.
        let renamed = || rows.iter().filter(is_same).find(|row| row.identity != NONE && !has(row, true));
        let inherited = named.filter(|row| identity.may_be(&row.identity) && !has(row, false));
        let row = named.filter(is_same).or_else(renamed).or(inherited);
        let displaced = named.filter(|named| Some(*named) != row).map(|row| (row.clone(), has(row, false)));
        let is_gone = |row: &Row| displaced.as_ref().is_some_and(|(own, lives_on)| own == row && !lives_on);
        let is_free =
            name.chars().count() <= Ledger::LONGEST_TABLE_NAME && rows.iter().all(|row| row.id != name || is_gone(row));
        let id = match row {
            Some(row) => row.id.clone(),
            None if is_free => name.to_owned(),
            None => format!("{name:.100}~{:016x}", fingerprint(&format!("{name} {identity:?} {rows:?}"))),
        };
        let is_fresh = row.is_none() && (displaced.is_some() || *identity == Identity::Absent || !is_free);
        Self { id, is_fresh, name: name.to_owned(), row: row.cloned(), displaced }
    }

    /// Whether a table of another name, or of none, has its record under this table's name.
    pub fn is_name_taken(&self) -> bool {
        self.id != self.name
    }

    /// Whether the table has been filed before, and the identity that it then had, if that was known.
    pub fn earlier_identity(&self) -> Option<Option<&str>> {
        self.row.as_ref().map(|row| Some(row.identity.as_str()).filter(|identity| *identity != NONE))
    }

    /// Takes the name from any earlier table, and forgets what one that is gone has left. It is safe to repeat.
    ///
    /// # Errors
    /// Those of the database.
    pub async fn clear(&self, schema: &impl Namespace) -> Result<()> {
        let ([id, name, _], table) = (columns(schema), schema.quoted(FILING_TABLE));
        if self.is_fresh {
            forget(schema, &self.id).await?;
        }
        match &self.displaced {
            None => Ok(()),
            Some((row, true)) => {
                schema.execute(&format!("UPDATE {table} SET {name} = ? WHERE {id} = ?"), &[NONE, &row.id]).await
            }
            Some((row, false)) => {
                if row.id != self.id {
                    forget(schema, &row.id).await?;
                }
                schema.execute(&format!("DELETE FROM {table} WHERE {id} = ?"), &[&row.id]).await
            }
        }
    }

    /// Files the table with its name and its `identity`, once the way is [clear](Self::clear).
    ///
    /// # Errors
    /// Those of the database.
    pub async fn store(&self, schema: &impl Namespace, identity: &Identity) -> Result<()> {
        let ([id, name, own_identity], table) = (columns(schema), schema.quoted(FILING_TABLE));
        let sql = match &self.row {
            Some(row) if row.name == self.name && row.identity == identity.text() => return Ok(()),
            Some(_) => format!("UPDATE {table} SET {name} = ?, {own_identity} = ? WHERE {id} = ?"),
            None => format!("INSERT INTO {table} ({name}, {own_identity}, {id}) VALUES (?, ?, ?)"),
        };
        schema.execute(&sql, &[&self.name, identity.text(), &self.id]).await
    }

    /// What the table's record has for the query.
    ///
    /// # Errors
    /// Those of the database.
    pub async fn read(&self, schema: &impl Namespace, query: &RecordQuery) -> Result<Entries> {
        if self.is_fresh { Ok(Entries::new()) } else { read_entries(schema, &self.id, query).await }
    }
}

fn columns(schema: &impl Namespace) -> [String; 3] {
    ["table_id", "table_name", "table_identity"].map(|name| schema.dialect().quote(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The id and the freshness of a table, where `t` was filed with the identity `a:1`.
    fn filing(name: &str, identity: &str, others: &[(&str, &str)]) -> (String, bool) {
        let rows = [Row { id: "t".into(), name: "t".into(), identity: "a:1".into() }];
        let tables =
            others.iter().copied().chain([(name, identity)]).map(|(name, identity)| (name.into(), identity.into()));
        let filing = Filing::among(&rows, &tables.collect::<Vec<_>>(), name, &Identity::Known(identity.into()));
        (filing.id.chars().take(2).collect(), filing.is_fresh)
    }

    #[test]
    fn a_record_follows_its_table() {
        assert_eq!(filing("t", "a:1", &[]), ("t".into(), false));
        assert_eq!(filing("u", "a:1", &[]), ("t".into(), false), "renamed");
        assert_eq!(filing("t", "a:2", &[]), ("t".into(), true), "made again");
        assert_eq!(filing("t", "a:2", &[("u", "a:1")]), ("t~".into(), true), "rotated");
        assert_eq!(filing("u", "a:1", &[("t", "a:1")]), ("u".into(), false), "copied with its mark");
        assert_eq!(filing("t", "b:7", &[]), ("t".into(), false), "restored from a dump");
    }
}
