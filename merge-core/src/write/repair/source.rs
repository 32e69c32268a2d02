//! Gets back what earlier writes had: their events, and the rows before them.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::interleave;
use arrow::datatypes::FieldRef;
use futures::TryStreamExt;

use super::chain::{Chain, Link};
use super::rows::{Keys, by_meaning, joined, schema_of};
use crate::bind::Binding;
use crate::cast::cast_exactly;
use crate::contract::{Destination, Error, ErrorKind, KeyIndex, PastRows, Result, Table};
use crate::destinations::blocking;
use crate::events::KeptPage;
use crate::modes::live_rows;
use crate::record::{Kind, Step, Trait};
use crate::spec::Event;

/// The table that is repaired.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub(super) destination: &'a dyn Destination,
    pub(super) name: &'a str,
    pub(super) table: &'a Table,
}

/// The rows that some keys had before a chain.
pub(super) struct RowsBefore {
    pub(super) rows: Vec<RecordBatch>,
    /// The keys that some write since has changed. The others have the rows now that they had then.
    pub(super) changed: Keys,
}

/// The error for a write that has not left what a repair needs.
pub(super) fn not_kept(link: &Link, destination: &dyn Destination) -> Error {
    let (cause, remedy) = match (&link.step, destination.capabilities().keeps_versions()) {
        (Some(_), _) => {
            (format!("what {} kept for a repair has expired", link.show()), "for a longer time, write with --keep-undo")
        }
        (None, true) => (format!("{} cannot be played again", link.show()), "or go back before it with RESTORE"),
        (None, false) => {
            (format!("{} kept nothing for a repair", link.show()), "from now on give every write --keep-undo 30d")
        }
    };
    Error::input(
        format!("{cause}, so the result cannot be known"),
        format!("correct the rows with an ordinary write; {remedy}"),
    )
}

impl Source<'_> {
    pub(super) fn step<'a>(&self, link: &'a Link) -> Result<&'a Step> {
        link.kept().ok_or_else(|| not_kept(link, self.destination))
    }

    async fn pages(&self, link: &Link, kind: Kind) -> Result<Vec<RecordBatch>> {
        let pages = self.step(link)?.read(kind, self.destination, self.name).await?;
        pages.ok_or_else(|| not_kept(link, self.destination))
    }

    /// Refuses rows with a column that the table has lost, or has under another name.
    fn check_columns<'a>(&self, mut names: impl Iterator<Item = &'a String>, link: &Link) -> Result<()> {
        names.find(|name| self.table.column(name).is_none()).map_or(Ok(()), |name| {
            let cause =
                format!("the table has lost the column `{name}` since {}, so the result cannot be known", link.show());
            Err(Error::schema(cause, "correct the rows with an ordinary write"))
        })
    }

    /// Rows of an earlier version, of these keys only.
    async fn past(&self, link: &Link, rows: PastRows, keys: &Arc<Keys>) -> Result<Vec<RecordBatch>> {
        let read = async {
            let (mut all, mut rows) = (Vec::new(), self.destination.read_past(self.name, rows).await?);
            while let Some(rows) = rows.try_next().await? {
                self.check_columns(rows.schema_ref().fields().iter().map(|field| field.name()), link)?;
                let keys = Arc::clone(keys);
                all.push(if keys.listed().is_some() {
                    blocking(move || keys.select(&rows, true)).await?
                } else {
                    rows
                });
            }
            Ok(all)
        };
        read.await.map_err(|error: Error| match error.kind() {
            ErrorKind::Destination | ErrorKind::NotFound if !error.is_transient() => Error::input(
                format!(
                    "the table's files from the time of {} are gone, so the result cannot be known ({error})",
                    link.show()
                ),
                "correct the rows with an ordinary write",
            ),
            _ => error,
        })
    }

    /// A write's events of these keys, and its truncations, in the order in which they apply. `binding` is the write's.
    pub(super) async fn events(
        &self,
        link: &Link,
        keys: &Arc<Keys>,
        binding: Arc<Binding>,
    ) -> Result<Vec<(KeptPage, RecordBatch)>> {
        let step = self.step(link)?.clone();
        let pages: Vec<KeptPage> =
            self.pages(link, Kind::Events).await?.into_iter().map(KeptPage::new).collect::<Result<_>>()?;
        let shows_any = pages.iter().any(|page| (0..page.rows().num_rows()).any(|row| page.is_shown(row)));
        let rows = match link.write.version.filter(|_| shows_any || step.is(Trait::ImpliesEvents)) {
            Some(version) if binding.write.delete_missing => {
                self.past(link, PastRows::At { version, keys: keys.listed().cloned() }, keys).await?
            }
            Some(version) => self.past(link, PastRows::WrittenBy { version }, keys).await?,
            None => Vec::new(),
        };
        let keys = Arc::clone(keys);
        blocking(move || restore(&pages, &rows, &step, &keys, &binding)).await
    }

    /// The rows that the keys had before the chain's base.
    pub(super) async fn rows_before(&self, chain: &Chain, keys: &Arc<Keys>) -> Result<RowsBefore> {
        let (base, all) = (&chain.links[chain.base], || Keys::all(keys.columns.clone()));
        if self.step(base)?.is(Trait::Creates) {
            return Ok(RowsBefore { rows: Vec::new(), changed: all() });
        }
        if let Some(version) = base.write.version.filter(|_| self.destination.capabilities().keeps_versions()) {
            let rows = PastRows::At { version: version.saturating_sub(1), keys: keys.listed().cloned() };
            return Ok(RowsBefore { rows: self.past(base, rows, keys).await?, changed: all() });
        }
        let mut images = Vec::new();
        for link in &chain.links[chain.base..] {
            let step = self.step(link)?;
            if !step.is(Trait::HasImages) {
                let cause = format!("{} came before the table had a key, so the result cannot be known", link.show());
                return Err(Error::input(cause, "correct the rows with an ordinary write"));
            }
            let rows = self.pages(link, Kind::RowsBefore).await?;
            self.check_columns(
                rows.iter().flat_map(|rows| rows.schema_ref().fields()).map(|field| field.name()),
                link,
            )?;
            images.push((
                rows,
                if step.is(Trait::Clears) { None } else { Some(self.pages(link, Kind::ChangedKeys).await?) },
            ));
        }
        let keys = Arc::clone(keys);
        blocking(move || first_images(images, &keys)).await
    }
}

/// Each key's rows from before the first write that changed it. Each write has the rows of its keys, or else of all.
fn first_images(writes: Vec<(Vec<RecordBatch>, Option<Vec<RecordBatch>>)>, keys: &Keys) -> Result<RowsBefore> {
    let (mut rows, mut changed) = (Vec::new(), Keys::of(keys.columns.clone(), &[])?);
    for (images, own) in writes {
        for images in images {
            rows.push(changed.select(&keys.select(&images, true)?, false)?);
        }
        let Some(own) = own else { return Ok(RowsBefore { rows, changed: Keys::all(keys.columns.clone()) }) };
        let own = own.iter().map(|own| keys.select(own, true)).chain(changed.listed().cloned().map(Ok));
        changed = Keys::of(keys.columns.clone(), &own.collect::<Result<Vec<_>>>()?)?;
    }
    Ok(RowsBefore { rows, changed })
}

/// Joins a write's kept events with the `rows` of its version. Returns each page with the values of the batch's columns.
pub(super) fn restore(
    pages: &[KeptPage],
    rows: &[RecordBatch],
    step: &Step,
    keys: &Keys,
    binding: &Binding,
) -> Result<Vec<(KeptPage, RecordBatch)>> {
    let rows = live_rows(&joined(rows, &schema_of(binding.table.columns()))?, binding)?;
    let (mut events, updated) = (Vec::new(), binding.names(&binding.roles.updated));
    // A key's number is its first row.
    let (index, numbers) = if step.key.is_empty() {
        Default::default()
    } else {
        KeyIndex::of(&by_meaning(&rows, &keys.columns)?).map(|(index, numbers)| (Some(index), numbers))?
    };
    let mut row_of_key = vec![0; index.as_ref().map_or(0, KeyIndex::len)];
    numbers.iter().enumerate().rev().for_each(|(row, key)| row_of_key[*key as usize] = row);
    let mut is_implied = vec![true; row_of_key.len()];
    for page in KeptPage::in_order(pages) {
        let mut is_wanted =
            if keys.listed().is_some() { keys.has_rows(&page.values()?)? } else { vec![true; page.rows().num_rows()] };
        is_wanted.iter_mut().enumerate().for_each(|(row, is_wanted)| *is_wanted |= page.event(row) == Event::Truncate);
        let page = page.take((0..).zip(is_wanted).filter_map(|(row, is_wanted)| is_wanted.then_some(row)).collect())?;
        let values = page.values()?;
        let mut picks: Vec<(usize, usize)> = (0..values.num_rows()).map(|row| (0, row)).collect();
        for (row, key) in index
            .as_ref()
            .map(|index| index.find(&by_meaning(&values, &keys.columns)?))
            .transpose()?
            .unwrap_or_default()
        {
            is_implied[key as usize] &= page.event(row) == Event::Truncate;
            if page.is_shown(row) {
                picks[row] = (1, row_of_key[key as usize]);
            }
        }
        if (0..picks.len()).any(|row| page.is_shown(row) && picks[row].0 == 0) {
            return Err(Error::new(
                ErrorKind::Destination,
                "a version lacks a row that its write has left, so the result cannot be known",
            ));
        }
        let fill = |(field, own): (&FieldRef, &ArrayRef)| {
            let values = match rows.column_by_name(field.name()).filter(|_| updated.contains(field.name())) {
                Some(shown) => interleave(&[&cast_exactly(own, shown.data_type())?, shown], &picks)?,
                None => Arc::clone(own),
            };
            Ok((field.name().clone(), values, true))
        };
        let filled = values.schema_ref().fields().iter().zip(values.columns()).map(fill).collect::<Result<Vec<_>>>()?;
        events.push((page, RecordBatch::try_from_iter_with_nullable(filled)?));
    }
    if step.is(Trait::ImpliesEvents) && !step.columns.is_empty() {
        let (page, is_keyed) = (KeptPage::of_rows(&rows, Event::Upsert)?, index.is_some());
        let implied =
            row_of_key.iter().zip(is_implied).filter_map(|(row, is_implied)| is_implied.then_some(*row as u32));
        let page = if is_keyed { page.take(implied.collect())? } else { page };
        let values = page.values()?;
        let own = step.columns.iter().map(|name| values.schema_ref().index_of(name)).collect::<Result<Vec<_>, _>>()?;
        // The rows of an append are known by their defaults too.
        let values = if is_keyed { values.project(&own)? } else { values };
        events.push((page, values));
    }
    Ok(events)
}
