//! Reads from the catalog what replication needs to know of a table, and refuses one that it cannot follow.

use merge_core::kit::Wanted;
use merge_core::{Error, Result};
use serde::Deserialize;

use super::shape::{Shape, ShapeColumn};
use crate::read::{Columns, Relation, Types};
use crate::wire::{Connection, ResultColumn, literal, protocol_error};

/// It follows the start that lists the table's family. `{publication}` is a literal.
const ENTRIES: &str = ",
indexes AS (SELECT indrelid, indisprimary AND indimmediate AS is_primary, indisreplident,
    indisunique AND indimmediate AND indpred IS NULL AND indexprs IS NULL AS is_unique,
    ARRAY(SELECT attname FROM generate_series(0, indnkeyatts - 1) n JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[n] ORDER BY n) AS names
    FROM pg_index JOIN family ON indrelid = id WHERE indisvalid),
members AS (SELECT c.*, CASE relreplident
    WHEN 'd' THEN (SELECT names FROM indexes WHERE indrelid = id AND is_primary)
    WHEN 'i' THEN (SELECT names FROM indexes WHERE indrelid = id AND indisreplident) END AS identity
    FROM family JOIN pg_class c ON c.oid = id)
SELECT json_build_object(
    'is_partitioned', relkind = 'p', 'width', relnatts,
    'key', coalesce(identity, (SELECT names FROM indexes WHERE indrelid = root.oid AND is_primary), '{}'),
    'unique_keys', ARRAY(SELECT to_json(names) FROM indexes WHERE indrelid = root.oid AND is_unique),
    'links', ARRAY(SELECT json_build_array(inhrelid::int8, i.xmin::text::int8) FROM pg_inherits i JOIN family ON inhparent = id ORDER BY inhrelid),
    'membership', (SELECT r.oid::int8 FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid
        WHERE prrelid = root.oid AND pubname = {publication} AND pubinsert AND pubupdate AND pubdelete AND pubtruncate
        AND (relkind <> 'p' OR to_jsonb(p) ->> 'pubviaroot' = 'true')
        AND to_jsonb(r) ->> 'prqual' IS NULL AND to_jsonb(r) ->> 'prattrs' IS NULL),
    'columns', ARRAY(SELECT json_build_object('number', attnum, 'name', attname, 'type_id', atttypid::int8, 'modifier', atttypmod,
        'version', a.xmin::text, 'is_generated', attgenerated <> '',
        'labels', ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid IN (t.oid, t.typelem, t.typbasetype) ORDER BY oid),
        'members', ARRAY(SELECT m.attnum FROM pg_type c JOIN pg_attribute m ON m.attrelid = c.typrelid
            WHERE c.oid IN (t.oid, t.typelem, t.typbasetype) AND m.attnum > 0 AND NOT m.attisdropped ORDER BY 1))
        FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid WHERE attrelid = root.oid AND attnum > 0 ORDER BY attnum),
    'filled', ARRAY(SELECT DISTINCT attname FROM pg_attribute JOIN family ON attrelid = id WHERE atthasmissing),
    'parts', ARRAY(SELECT json_build_object('id', oid::int8, 'name', oid::regclass::text, 'file', relfilenode::int8,
        'is_logged', relkind = 'r' AND relpersistence = 'p', 'is_full', relreplident = 'f', 'identity', identity)
        FROM members WHERE relkind <> 'p' ORDER BY oid))
FROM members root WHERE oid = {table}";

#[derive(Deserialize)]
struct Entries {
    is_partitioned: bool,
    width: u16,
    /// The columns of its identity, or else of a primary key that is never deferred.
    key: Vec<String>,
    /// The columns of each unique index that is never deferred.
    unique_keys: Vec<Vec<String>>,
    links: Vec<[u32; 2]>,
    membership: Option<u32>,
    columns: Vec<Attribute>,
    filled: Vec<String>,
    parts: Vec<Part>,
}

#[derive(Deserialize)]
struct Attribute {
    number: u16,
    name: String,
    type_id: u32,
    modifier: i32,
    version: String,
    is_generated: bool,
    labels: Vec<String>,
    members: Vec<u16>,
}

/// The table, or one of its partitions.
#[derive(Deserialize)]
pub(super) struct Part {
    pub(super) id: u32,
    /// As SQL spells it.
    pub(super) name: String,
    file: u32,
    is_logged: bool,
    is_full: bool,
    identity: Option<Vec<String>>,
}

/// A table as it is now.
pub(super) struct Described {
    pub(super) shape: Shape,
    pub(super) columns: Columns,
    /// The columns that its changes have, also those that are left out.
    pub(super) logged_names: Vec<String>,
    /// Whether no two rows can have one key, not even for a moment.
    pub(super) is_key_unique: bool,
    /// The columns whose default fills older rows.
    pub(super) filled: Vec<String>,
    pub(super) parts: Vec<Part>,
}

pub(super) fn describe(
    connection: &mut Connection,
    types: &mut Types,
    relation: &Relation,
    wanted: &Wanted,
    publication: &str,
) -> Result<Described> {
    let sql = ENTRIES.replace("{table}", &relation.id.to_string()).replace("{publication}", &literal(publication));
    let Some([json]) = connection.rows(&format!("{}{sql}", relation.with_family()))?.pop() else {
        return Err(Error::input(
            "the source has dropped it",
            "take it off the list, or copy its successor with --copy-again",
        ));
    };
    let entries: Entries = serde_json::from_str(&json).map_err(|_| protocol_error())?;
    check_followable(&entries, relation, connection.version)?;

    let all_names: Vec<&str> = entries.columns.iter().map(|column| column.name.as_str()).collect();
    let chosen = wanted.choose(&all_names)?.into_iter().map(|position| &entries.columns[position]);
    let (generated, chosen): (Vec<&Attribute>, Vec<_>) = chosen.partition(|column| column.is_generated);
    if let Some(first) = generated.first() {
        let names: Vec<String> =
            generated.iter().map(|column| format!("{}.{}", wanted.origin(), column.name)).collect();
        return Err(Error::unsupported(
            format!("its column `{}` is generated, and the log does not have such values", first.name),
            format!("leave it out with --skip-columns {}; a job file can `derive` it again", names.join(",")),
        ));
    }
    let key = key_of(&entries, &chosen.iter().map(|column| column.name.as_str()).collect::<Vec<_>>(), wanted)?;
    let as_result = |column: &&Attribute| ResultColumn {
        name: column.name.clone(),
        origin: (relation.id, column.number),
        type_id: column.type_id,
        modifier: column.modifier,
    };
    let results: Vec<ResultColumn> = chosen.iter().map(as_result).collect();
    let columns = types.columns(connection, &results.iter().collect::<Vec<_>>())?;
    let shaped = chosen.iter().zip(columns.schema.fields()).map(|(column, field)| ShapeColumn {
        number: column.number,
        name: column.name.clone(),
        data_type: field.data_type().to_string(),
        version: column.version.clone(),
        labels: column.labels.clone(),
        members: column.members.clone(),
    });
    let files = entries.parts.iter().map(|part| [part.id, part.file]).collect();
    Ok(Described {
        is_key_unique: entries.unique_keys.iter().any(|own| own.iter().all(|name| key.contains(name))),
        logged_names: entries.columns.iter().filter(|own| !own.is_generated).map(|own| own.name.clone()).collect(),
        shape: Shape {
            table: relation.id,
            membership: entries.membership,
            width: entries.width,
            columns: shaped.collect(),
            key,
            files,
            links: entries.links,
        },
        columns,
        filled: entries.filled,
        parts: entries.parts,
    })
}

fn check_followable(entries: &Entries, relation: &Relation, version: u32) -> Result<()> {
    let by_cursor = "read it with `mergesink write` and --cursor instead";
    if !entries.is_partitioned && entries.parts.len() > 1 {
        return Err(Error::unsupported(
            "other tables inherit from it, whose changes are logged as their own",
            by_cursor,
        ));
    }
    if let Some(Part { name, .. }) = entries.parts.iter().find(|part| !part.is_logged) {
        return Err(Error::unsupported(
            format!("{name} is unlogged or foreign, so the log has none of its changes"),
            by_cursor,
        ));
    }
    if entries.is_partitioned && version < 13 {
        return Err(Error::unsupported(
            "this server cannot publish a partitioned table",
            "list its partitions instead",
        ));
    }
    // A partition that is made later would have no identity.
    let new_part = (entries.is_partitioned && entries.key.is_empty()).then_some(&relation.quoted);
    match entries.parts.iter().find(|part| !part.is_full && part.identity.is_none()).map(|part| &part.name).or(new_part)
    {
        Some(name) => {
            let or_full = format!(", or run ALTER TABLE {name} REPLICA IDENTITY FULL");
            Err(Error::unsupported(
                format!(
                    "{name} has no replica identity, so publishing it would make the application's updates and deletes fail"
                ),
                format!(
                    "give it a primary key that is not deferrable{}",
                    if new_part.is_some() { "" } else { &or_full }
                ),
            ))
        }
        None => Ok(()),
    }
}

/// The write's key among the `chosen` columns, or else the table's. A table with neither has none.
fn key_of(entries: &Entries, chosen: &[&str], wanted: &Wanted) -> Result<Vec<String>> {
    let given: Vec<String> =
        wanted.key_among(chosen)?.into_iter().map(|position| chosen[position].to_owned()).collect();
    let key = if given.is_empty() { entries.key.clone() } else { given };
    if let Some(name) = key.iter().find(|name| !chosen.contains(&name.as_str())) {
        return Err(Error::usage(
            format!("its key's column `{name}` is left out"),
            "replicate it, or give another key",
        ));
    }
    let lacks_key = |part: &&Part| part.identity.as_ref().is_some_and(|own| !key.iter().all(|name| own.contains(name)));
    if let Some(Part { name, .. }) = entries.parts.iter().find(lacks_key) {
        let cause = format!("a delete in {name} would not bring the key {}", key.join(", "));
        return Err(Error::usage(cause, format!("leave the key out, or run ALTER TABLE {name} REPLICA IDENTITY FULL")));
    }
    if key.is_empty() && !wanted.moves_rows() {
        return Err(Error::usage(
            "it has no primary key, which a history and soft deletes need",
            "give it one, or name its `key`",
        ));
    }
    Ok(key)
}
