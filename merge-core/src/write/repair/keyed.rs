//! Repairs a table that has a key.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::TryStreamExt;

use super::chain::Chain;
use super::difference::{States, difference};
use super::rows::Keys;
use super::sandbox::{NAME, Playable, Sandbox, bind, loosened};
use super::source::{RowsBefore, Source, restore};
use crate::bind::Binding;
use crate::contract::{Column, Error, ErrorKind, Feature, Part, Result, Table};
use crate::destinations::blocking;
use crate::events::KeptPage;
use crate::modes::Lowering;
use crate::past::{PastEvents, Recall};
use crate::record::{OpenPast, Step, Trait};
use crate::spec::{Event, Write};

/// What a message calls the batch of a redo.
const NEW_BATCH: &str = "this batch";

/// All that a repair has read before its session.
pub(super) struct KeyedRepair {
    table: Table,
    keys: Arc<Keys>,
    before: Arc<RowsBefore>,
    /// The number from which remembered events are the chain's.
    origin: u64,
    /// The batches in their order. Each is in the table as it is, in the table as it is to be, or in both.
    batches: Vec<(Playable, [bool; 2])>,
}

/// The batch of a redo.
pub(super) struct NewBatch {
    pub(super) step: Step,
    pub(super) events: Vec<KeptPage>,
}

impl KeyedRepair {
    pub(super) async fn read(
        source: Source<'_>,
        chain: &Chain,
        new: Option<NewBatch>,
        binding: &Binding,
    ) -> Result<Self> {
        let table = loosened(&binding.table, binding.roles.identity.map(|column| binding.column(column).name()));
        let key: Vec<Column> = binding.roles.key.iter().map(|&column| binding.column(column).clone()).collect();
        let all = Arc::new(Keys::all(key.clone()));
        let playable = async |link: usize, keys: &Arc<Keys>| {
            let link = &chain.links[link];
            let (step, write) =
                (source.step(link)?.clone(), link.options(NAME)?.unwrap_or_else(|| Write::append(NAME)));
            check_alike(&write, &step, binding, &link.show())?;
            let own = bind(&write, &step.columns, &table).map_err(|error| cannot_play(&link.show(), error))?;
            Ok::<_, Error>(Playable {
                name: link.show(),
                events: source.events(link, keys, own.into()).await?,
                write,
                step,
            })
        };
        let mut changed = Vec::new();
        for &link in &chain.removed {
            changed.push(playable(link, &all).await?);
        }
        if let Some(NewBatch { step, events }) = new {
            let mut write = Write::of_stored(&step.options.clone().unwrap_or_default(), NAME)?;
            write.max_delete_percent = binding.write.max_delete_percent;
            let events = restore(&events, &[], &step, &all, &bind(&write, &step.columns, &table)?)?;
            changed.push(Playable { name: NEW_BATCH.to_owned(), write, step, events });
        }
        // A snapshot says something of every key, and what it says of one may depend on the others.
        let has_snapshot = chain
            .steps()
            .any(|(_, step)| step.options.as_ref().is_some_and(|options| options.contains_key("delete_missing")));
        let keys = if has_snapshot || changed.iter().any(Playable::reaches_all_keys) {
            binding.capabilities.require(Feature::Snapshots).map(|()| all)?
        } else {
            let rows: Vec<RecordBatch> =
                changed.iter().flat_map(|batch| &batch.events).map(|(_, values)| values.clone()).collect();
            Arc::new(blocking(move || Keys::of(key, &rows)).await?)
        };
        let with_keys = |error: Error| match (error.kind(), error.remedy()) {
            (ErrorKind::Input | ErrorKind::Schema, Some(remedy)) => {
                let remedy = format!("{remedy}. The batch has {}", keys.show());
                error.with_remedy(remedy)
            }
            _ => error,
        };

        let new = if changed.len() > chain.removed.len() { changed.pop() } else { None };
        let (mut removed, mut batches) = (changed.into_iter(), Vec::new());
        for link in &chain.batches {
            batches.push(match if chain.removed.contains(link) { removed.next() } else { None } {
                Some(batch) => (batch, [true, false]),
                None => (playable(*link, &keys).await.map_err(with_keys)?, [true, true]),
            });
        }
        batches.splice(chain.position..chain.position, new.map(|batch| (batch, [false, true])));
        let before = Arc::new(source.rows_before(chain, &keys).await.map_err(with_keys)?);
        Ok(Self { origin: source.step(&chain.links[chain.base])?.origin, table, keys, before, batches })
    }

    /// The change set. The table is to remember other events too, which get this `stamp`.
    pub(super) async fn lower(
        &self,
        binding: &Arc<Binding>,
        past: Option<&mut OpenPast>,
        stamp: (u64, i64),
        lowering: &mut Lowering<'_>,
    ) -> Result<Vec<Part>> {
        let columns: Vec<String> = self.table.names().into_iter().map(str::to_owned).collect();
        let stored: Vec<RecordBatch> = match self.keys.listed() {
            Some(keys) if keys.num_rows() == 0 => Vec::new(),
            Some(keys) => lowering.read(keys, &columns).await?,
            None => lowering.session.read_all(lowering.table, &columns).await?.try_collect().await?,
        };
        let (known, own) = (Arc::clone(&self.before), stored.clone());
        let before: Vec<RecordBatch> = blocking(move || {
            own.iter().map(|rows| known.changed.select(rows, false)).chain(known.rows.iter().cloned().map(Ok)).collect()
        })
        .await?;
        let expected = self.play(0, &before, past.as_deref(), stamp, binding).await?.rows();
        let sandbox = self.play(1, &before, past.as_deref(), stamp, binding).await?;
        let (wanted, recall) = (sandbox.rows(), sandbox.recall);
        if let Some((past, played)) = past.zip(recall) {
            let (all, layout) = (&past.recall, past.layout());
            let is_played = self.keys.has(&all.of_keys.key(layout))?;
            let of_keys = PastEvents::join(&[all.of_keys.filter(|event| !is_played[event])?, played.of_keys], layout)?;
            let of_table = if self.keys.listed().is_some() { all.of_table.clone() } else { played.of_table };
            past.replace(of_keys, of_table);
        }
        let brought: Vec<Vec<String>> = self.batches.iter().filter_map(|(batch, _)| batch.whole_columns()).collect();
        let (states, binding) =
            (States { before, expected, wanted, stored, nulled: self.nulled_keys()? }, Arc::clone(binding));
        blocking(move || difference(&states, &brought, &binding)).await
    }

    /// For each column that has a default, the keys for which a batch of the wanted table brings NULL there.
    fn nulled_keys(&self) -> Result<Vec<(String, Keys)>> {
        let batches = || self.batches.iter().filter(|(batch, sides)| sides[1] && !batch.write.ignore_null_updates);
        let of_column = |column: &Column| {
            let rows = batches()
                .flat_map(|(batch, _)| &batch.events)
                .map(|(page, values)| page.with_null(values, column.name()));
            Ok((column.name().to_owned(), Keys::of(self.keys.columns.clone(), &rows.collect::<Result<Vec<_>>>()?)?))
        };
        self.table.columns().iter().filter(|column| column.has_default()).map(of_column).collect()
    }

    /// Plays the batches of the table as it is, for `side` 0, or as it is to be.
    async fn play<'a>(
        &self,
        side: usize,
        before: &[RecordBatch],
        past: Option<&'a OpenPast>,
        stamp: (u64, i64),
        binding: &Binding,
    ) -> Result<Sandbox<'a>> {
        let recall = past.map(|past| {
            let (all, is_played) = (&past.recall, self.keys.has(&past.recall.of_keys.key(past.layout()))?);
            let of_keys = all.of_keys.filter(|event| is_played[event] && all.of_keys.origin(event) < self.origin)?;
            Ok::<_, Error>(Recall {
                of_keys,
                of_table: all.of_table.filter(|event| all.of_table.origin(event) < self.origin)?,
                ..all.clone()
            })
        });
        // A flag that a batch has added stays, and so every version gets it first.
        let adding = self.batches.iter().map(|(batch, _)| batch).find(|batch| batch.step.is(Trait::AddsFlag));
        let mut table = self.table.clone();
        // The destination may have spelt its name otherwise than the batch did.
        let flag = adding.and(binding.validity).and_then(|validity| validity.current);
        let is_current = flag.map(|flag| table.columns.remove(flag.0).name().to_owned());
        let mut sandbox = Sandbox::new(table, before, past, recall.transpose()?)?;
        let flagging = adding.map(|batch| Playable {
            name: batch.name.clone(),
            write: Write { is_current, ..batch.write.clone().without_events() },
            step: Step::default(),
            events: Vec::new(),
        });
        for batch in flagging.iter().chain(self.batches.iter().filter(|(_, sides)| sides[side]).map(|(batch, _)| batch))
        {
            sandbox.play(batch, stamp).await.map_err(|error| cannot_play(&batch.name, error))?;
        }
        Ok(sandbox)
    }
}

impl Playable {
    fn reaches_all_keys(&self) -> bool {
        let truncates = |(page, _): &(KeptPage, RecordBatch)| {
            (0..page.rows().num_rows()).any(|row| page.event(row) == Event::Truncate)
        };
        self.write.delete_missing || self.step.is(Trait::StartsWithClearing) || self.events.iter().any(truncates)
    }

    /// The columns that it brought, unless it had none.
    fn whole_columns(&self) -> Option<Vec<String>> {
        Some(self.step.columns.clone()).filter(|columns| !columns.is_empty())
    }
}

/// Refuses a batch that went by another key than the repair, or that is of another kind.
fn check_alike(write: &Write, step: &Step, binding: &Binding, name: &str) -> Result<()> {
    let key = binding.names(&binding.roles.key);
    let has_key = step.key.is_empty() || step.key.len() == key.len() && step.key.iter().all(|name| key.contains(name));
    if has_key
        && (write.keeps_history() == binding.write.keeps_history() || step.is(Trait::Creates) && !write.is_keyed())
    {
        return Ok(());
    }
    let cause = format!("{name} went by another key or kept another kind of table, so the result cannot be known");
    Err(Error::input(cause, "correct the rows with an ordinary write"))
}

/// The remedy of an earlier batch's error would be for a write that is long over.
fn cannot_play(name: &str, error: Error) -> Error {
    if name == NEW_BATCH {
        return error;
    }
    let error = error.with_remedy("correct the rows with an ordinary write");
    Error::new(ErrorKind::Input, format!("{name} cannot be played again, so the result cannot be known: {error}"))
}
