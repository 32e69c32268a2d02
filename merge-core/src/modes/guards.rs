//! Refuses writes that are valid as they stand, but that an accident upstream explains better than the user's intent.

use crate::bind::Binding;
use crate::contract::{Error, ErrorKind, Name, Result, TablePlan, suggest};
use crate::events::Summary;
use crate::input::Spool;
use crate::spec::{MEND_THE_INPUT, Mode, Write};

/// Without `--max-delete-percent`, a snapshot may lack this share of the live rows, or else so many rows.
const USUAL_DELETE_PERCENT: f64 = 50.0;
const FEW_ROWS: usize = 5;

/// The checks that need the batch and its table, but no stored row.
pub(crate) fn check_batch(spool: &Spool, binding: &Binding, summary: &Summary, plan: &TablePlan) -> Result<()> {
    check_not_only_deleting(spool, binding, summary, plan)?;
    check_tracked(spool, binding, summary, plan)?;
    check_mended_order(binding)
}

/// Refuses a write that would only delete. A producer that died early leaves files with no rows, and a changed format
/// leaves only bad ones.
fn check_not_only_deleting(spool: &Spool, binding: &Binding, summary: &Summary, plan: &TablePlan) -> Result<()> {
    let (write, rejects) = (&binding.write, &summary.losses.rejects);
    let empties = plan.clears || !write.slice.is_empty() && !write.mended;
    if spool.rows == 0 && !write.allow_empty {
        let remedy = "check the input, or give --allow-empty";
        if write.delete_missing {
            let cause = "the snapshot has no rows, and so would delete every key";
            return Err(Error::input(cause, remedy));
        }
        if empties && spool.provenance.is_from_files && !plan.creates() {
            let cause = "the input has no rows, and so the write would only delete";
            return Err(Error::input(cause, remedy));
        }
    }
    match rejects.firsts().next() {
        Some(first) if empties && rejects.len() as u64 == spool.rows => {
            let cause = format!("every row is bad, so the write would only delete; the first: {}", first.error_message);
            Err(Error::new(ErrorKind::BadRow, cause))
        }
        _ => Ok(()),
    }
}

/// Refuses an input that lacks a tracked column. A tracked column that the input lacks never differs, so no version
/// would open again. Deletes need no such column, and partial rows may leave it out, unless a new column comes in its
/// place.
fn check_tracked(spool: &Spool, binding: &Binding, summary: &Summary, plan: &TablePlan) -> Result<()> {
    let brought = binding.stored_names();
    let is_new = |name: &String| plan.new_columns().iter().any(|column| column.name() == name);
    if !summary.brings_values || spool.provenance.has_partial_rows && !brought.iter().any(is_new) {
        return Ok(());
    }
    for name in &binding.write.track {
        if Name::parse(name).find(&brought)?.is_none() {
            let names: Vec<&String> = spool.schema.fields().iter().map(|field| field.name()).collect();
            return Err(Error::schema(
                format!("--track names `{name}`, which the input lacks"),
                format!("if it has a new name, give --rename NEW={name}; otherwise {}", suggest(name, &names)),
            ));
        }
    }
    Ok(())
}

/// Refuses mended rows whose order is unknown. Where a key may have had later rows, a mended one would undo them,
/// unless a sequence shows that it is older.
fn check_mended_order(binding: &Binding) -> Result<()> {
    let write = &binding.write;
    let may_undo = write.keys_may_repeat() && write.mode != Mode::InsertMissing && !orders_late_rows(binding);
    if write.mended && write.is_keyed() && may_undo {
        return Err(Error::usage(
            "without a --sequence that the table stores, for deleted keys too, a mended row could undo later rows of its key",
            format!("{MEND_THE_INPUT}; or, if no later row has these keys, load them as a new batch"),
        ));
    }
    Ok(())
}

/// Whether the table shows that a row is older than the stored one, or than the key's delete.
fn orders_late_rows(binding: &Binding) -> bool {
    let write = &binding.write;
    let forgets_deletes = write.has_deletes() && write.soft_delete.is_none();
    match write.mode {
        Mode::Type2 => !write.sequence.is_empty(),
        _ => binding.remembers || binding.stores_sequence() && !forgets_deletes,
    }
}

/// Refuses a batch that comes after the one with the `higher` number, unless its place does not matter.
pub(crate) fn check_late_batch(binding: &Binding, higher: i64) -> Result<()> {
    let write = &binding.write;
    let is_ordered = match write.keeps_history() {
        // Without its memory, a history has no trace of a row that repeats the current version.
        true => binding.remembers && (write.as_of.is_some() || !write.sequence.is_empty()) && !write.truncate,
        false => orders_late_rows(binding) && !write.replaces_stored_rows(),
    };
    if write.only_adds() || is_ordered {
        return Ok(());
    }
    let number = write.batch_number.unwrap_or(0);
    Err(Error::input(
        format!("batch {number} never went in, but batch {higher} has, whose rows it could undo"),
        format!(
            "put it in its place with --redo --before {}; or add --reapply, and then reapply the later batches in their order",
            write.batch_id.as_deref().unwrap_or_default()
        ),
    ))
}

/// Refuses a snapshot that lacks too many rows. An export that was cut short looks like a snapshot from which most keys
/// have gone. One that `is_empty` has been allowed to delete everything.
pub(crate) fn check_missing_share(write: &Write, is_empty: bool, missing: usize, live: usize) -> Result<()> {
    let limit = match write.max_delete_percent {
        Some(limit) => limit,
        None if is_empty || missing <= FEW_ROWS => return Ok(()),
        None => USUAL_DELETE_PERCENT,
    };
    if missing as f64 * 100.0 <= limit * live as f64 {
        return Ok(());
    }
    let cause = format!("the snapshot lacks {missing} of {live} stored rows, which is over {limit}%");
    let needed = (missing * 100).div_ceil(live);
    Err(Error::input(cause, format!("check that it is whole, and if it is, give --max-delete-percent {needed}")))
}
