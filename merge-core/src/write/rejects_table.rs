//! The appends that take a write's rejects to their tables, each reject once.

use std::collections::HashMap;

use super::request::Request;
use super::table_run::TableRun;
use crate::contract::{Destination, RecordQuery, Result, plain_spelling};
use crate::destinations::blocking;
use crate::events::{Reject, as_rows};
use crate::input::{Budget, Input};
use crate::record::reject_key;
use crate::spec::{SchemaPolicy, Write};

/// An append to each rejects table that has any to take, apart from those that are `done`. The `tables` are prepared.
pub(crate) async fn rejects_tables(
    destination: &dyn Destination,
    tables: &[TableRun],
    done: &[TableRun],
    budget: Budget,
) -> Result<Vec<TableRun>> {
    let mut senders: Vec<(&String, &TableRun)> =
        tables.iter().filter_map(|table| Some((table.write.rejects_table.as_ref()?, table))).collect();
    senders.retain(|(name, table)| {
        let is_done = done.iter().any(|other| plain_spelling(&other.write.table) == plain_spelling(name));
        table.outcome.is_none() && !table.summary().losses.rejects.is_empty() && !table.write.dry_run && !is_done
    });
    senders.sort_by_key(|(name, _)| plain_spelling(name));
    let mut appends = Vec::new();
    for together in senders.chunk_by(|left, right| plain_spelling(left.0) == plain_spelling(right.0)) {
        let (name, senders): (_, Vec<&TableRun>) = (together[0].0, together.iter().map(|(_, table)| *table).collect());
        let read = async {
            let Some(request) = request(destination, name, &senders).await? else { return Ok(None) };
            TableRun::read(destination, request, None, budget).await.map(Some)
        };
        appends.extend(read.await.map_err(|error| error.in_table(name))?);
    }
    Ok(appends)
}

/// The append of the rejects that the table lacks, if there are any.
async fn request(destination: &dyn Destination, name: &str, senders: &[&TableRun]) -> Result<Option<Request>> {
    let mut append = Write::append(name).schema(SchemaPolicy::Ignore);
    let summaries: Vec<_> = senders.iter().map(|table| table.summary()).collect();
    let read = move || summaries.iter().map(|own| own.losses.rejects.read(usize::MAX)).collect::<Result<Vec<_>>>();
    let of_senders = blocking(read).await?;
    let mut rejects: Vec<_> = senders.iter().zip(&of_senders).flat_map(|(table, own)| with_keys(table, own)).collect();
    if !destination.capabilities().keeps_record() {
        // All that can keep them from landing twice is the batch id of the first table that sends some.
        let first = &senders[0].write;
        append.batch_id = first.batch_name().map(|id| format!("{id} {}", first.table));
        (append.batch_number, append.reapply) = (first.batch_number, first.reapply);
    } else if let keys @ [_, ..] = &rejects.iter().filter_map(|(key, _)| key.clone()).collect::<Vec<_>>()[..]
        && destination.describe(name).await?.is_some()
    {
        let known = destination.read_record(name, &RecordQuery::Keys(keys.to_vec())).await?;
        rejects.retain(|(key, _)| key.as_ref().is_none_or(|key| !known.contains_key(key)));
    }
    let (keys, rejects): (Vec<_>, Vec<_>) = rejects.into_iter().unzip();
    if rejects.is_empty() {
        return Ok(None);
    }
    let new_keys: Vec<String> = keys.into_iter().flatten().collect();
    let entries = new_keys.iter().map(|key| (key.clone(), "true".to_owned())).collect();
    Ok(Some(Request { entries, new_keys, ..(append, Input::from(as_rows(&rejects)?)).into() }))
}

/// A table's rejects, each with its table's name. If the batch has an id, each also has a key, which a retry gives it again.
fn with_keys<'a>(
    table: &'a TableRun,
    rejects: &'a [Reject],
) -> impl Iterator<Item = (Option<String>, (&'a str, &'a Reject))> {
    let (sender, mut repeats) = (plain_spelling(&table.write.table), HashMap::new());
    rejects.iter().map(move |reject| {
        let key = table.once.batch().map(|batch| {
            // A stream that starts again may be cut into other batches.
            let replays = table.once.stream.is_some_and(|stream| stream.replays);
            let place = if replays { format!("line {}", reject.line_number) } else { batch.number.to_string() };
            let nth =
                repeats.entry((place.clone(), &reject.line_rejected)).and_modify(|nth| *nth += 1).or_insert(0_u64);
            reject_key(&[&sender, &batch.name, &place, &reject.line_rejected, &nth.to_string()])
        });
        (key, (table.name.as_str(), reject))
    })
}
