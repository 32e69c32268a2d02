//! Orders a write's tables so that each comes after those that it looks into.

use crate::contract::{Error, Result, plain_spelling};
use crate::spec::Write;

/// The positions of the writes, by the phase that they are written in. A table sees itself as it was before.
///
/// # Errors
/// Tables look into each other, or one would lose the placeholders that it is given.
pub(in crate::write) fn phases(writes: &[&Write]) -> Result<Vec<Vec<usize>>> {
    let needs = |write: &Write, other: &Write| {
        let is_other = |table: &str| plain_spelling(table) == plain_spelling(&other.table);
        !is_other(&write.table) && write.lookup.values().any(|lookup| is_other(&lookup.table))
    };
    writes.iter().try_for_each(|write| check_placeholders(write, writes))?;
    let (mut phases, mut due) = (Vec::new(), Vec::from_iter(0..writes.len()));
    while let Some(&first) = due.first() {
        let waits = |own: &usize| due.iter().any(|&other| needs(writes[*own], writes[other]));
        let (later, ready): (Vec<usize>, Vec<usize>) = due.iter().copied().partition(waits);
        if ready.is_empty() {
            let cause = "it waits for tables of the write that look into each other";
            return Err(Error::usage(cause, "write them in two jobs").in_table(&writes[first].table));
        }
        phases.push(ready);
        due = later;
    }
    Ok(phases)
}

fn check_placeholders(write: &Write, all: &[&Write]) -> Result<()> {
    for (name, lookup) in write.lookup.iter().filter(|(_, lookup)| lookup.placeholder) {
        let is_dimension = |other: &Write| plain_spelling(&other.table) == plain_spelling(&lookup.table);
        let deletes_them = |other: &&Write| {
            is_dimension(other) && (other.clears_table() || other.replaces_stored_rows() && !other.keeps_history())
        };
        if is_dimension(write) || all.iter().any(deletes_them) {
            let cause = format!(
                "the placeholders for `{name}` would not last, since the write replaces rows of {}",
                lookup.table
            );
            return Err(Error::usage(cause, "give the look-up a default instead").in_table(&write.table));
        }
    }
    Ok(())
}
