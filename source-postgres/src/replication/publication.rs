//! The publication that lists the tables. It has the name of its slot.

use merge_core::{Error, Result};

use crate::read::Relation;
use crate::wire::{Connection, code_of, literal, quote};

/// Refuses a publication with other tables than these. The slot would pass their changes by.
pub(super) fn check_no_others(control: &mut Connection, name: &str, tables: &[&Relation]) -> Result<()> {
    let published: Vec<[String; 2]> = control.rows(&format!(
        "SELECT prrelid, prrelid::regclass FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = {} ORDER BY 1",
        literal(name)
    ))?;
    let is_listed = |id: &String| tables.iter().any(|table| table.id.to_string() == *id);
    let others: Vec<String> = published.into_iter().filter(|[id, _]| !is_listed(id)).map(|[_, name]| name).collect();
    if others.is_empty() {
        return Ok(());
    }
    let others = others.join(", ");
    Err(Error::input(
        format!("the slot {name} also follows {others}, whose changes this run would pass by"),
        format!(
            "list all tables, or give this run a --slot of its own; to stop following those, run ALTER PUBLICATION {name} DROP TABLE {others}"
        ),
    ))
}

pub(super) fn exists(control: &mut Connection, name: &str) -> Result<bool> {
    Ok(!control.rows::<0>(&format!("SELECT FROM pg_publication WHERE pubname = {}", literal(name)))?.is_empty())
}

/// Adds the `tables`, to a new publication unless it `exists`.
pub(super) fn publish(control: &mut Connection, name: &str, exists: bool, tables: &[&Relation]) -> Result<()> {
    let list = tables.iter().map(|table| table.quoted.as_str()).collect::<Vec<_>>().join(", ");
    let by_root = if control.version >= 13 { " WITH (publish_via_partition_root = true)" } else { "" };
    let sql = match exists {
        true => format!("ALTER PUBLICATION {} ADD TABLE {list}", quote(name)),
        false => format!("CREATE PUBLICATION {} FOR TABLE {list}{by_root}", quote(name)),
    };
    control.run(&sql).map_err(|error| match code_of(&error) {
        "42501" => error.with_remedy(format!("have the tables' owner run {sql}")),
        "42710" => error.with_remedy(
            "it must publish all rows, columns and changes, by a partition's root; or choose another --slot",
        ),
        _ => error,
    })
}

pub(super) fn remove(control: &mut Connection, name: &str) -> Result<()> {
    let sql = format!("DROP PUBLICATION IF EXISTS {}", quote(name));
    control.run(&sql).map_err(|error| error.with_remedy(format!("have its owner run {sql}")))
}
