//! Plays batches in memory, on the rows of some keys.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};

use super::rows::{joined, schema_of};
use crate::bind::{Binding, keep_order_types};
use crate::contract::{Column, Destination, Result, Table};
use crate::destinations::{Memory, blocking};
use crate::events::KeptPage;
use crate::input::{Budget, Input, Spool};
use crate::past::{PastEvents, Recall};
use crate::record::{OpenPast, Profile, Step, Trait};
use crate::spec::{REPLAY_MARKER, Write};
use crate::write::batch::{Against, Batch};

/// The name of the table in memory.
pub(super) const NAME: &str = "table";

/// A batch that can be played.
pub(super) struct Playable {
    /// What a message calls it.
    pub(super) name: String,
    pub(super) write: Write,
    pub(super) step: Step,
    pub(super) events: Vec<(KeptPage, RecordBatch)>,
}

/// A table in memory, with the events that it remembers.
pub(super) struct Sandbox<'a> {
    memory: Memory,
    past: Option<&'a OpenPast>,
    pub(super) recall: Option<Recall>,
}

/// The table as the sandbox has it. No column is required, and new rows get no identity, which tells them from old ones.
pub(super) fn loosened(table: &Table, identity: Option<&str>) -> Table {
    let loosen = |column: &Column| {
        let mut column = if identity == Some(column.name()) { column.clone().numbered() } else { column.clone() };
        column.field = column.nullable_field();
        column
    };
    Table::new(table.columns().iter().map(loosen).collect())
}

/// Binds a write that has brought these columns, to learn their roles.
pub(super) fn bind(write: &Write, columns: &[String], table: &Table) -> Result<Binding> {
    let names = columns
        .iter()
        .map(String::as_str)
        .chain(write.op_column.iter().map(|_| REPLAY_MARKER).filter(|_| !columns.is_empty()));
    let schema = Schema::new(names.map(|name| Field::new(name, DataType::Null, true)).collect::<Vec<_>>());
    Binding::new(write, &schema, &[], Some(table.clone()), &Memory::new())
}

impl<'a> Sandbox<'a> {
    pub(super) fn new(
        table: Table,
        rows: &[RecordBatch],
        past: Option<&'a OpenPast>,
        recall: Option<Recall>,
    ) -> Result<Self> {
        let (memory, rows) = (Memory::new(), joined(rows, &schema_of(table.columns()))?);
        memory.insert_as(NAME, table, rows);
        Ok(Self { memory, past, recall })
    }

    pub(super) fn rows(&self) -> Vec<RecordBatch> {
        self.memory.rows(NAME).into_iter().collect()
    }

    /// Plays a batch. The events that it has the table remember get the `stamp` of the repair.
    pub(super) async fn play(
        &mut self,
        Playable { write, step, events, .. }: &Playable,
        stamp: (u64, i64),
    ) -> Result<()> {
        let chunks = events.iter().map(|(page, values)| page.to_chunk(values, write.op_column.is_some()));
        let input = Input::from_chunks(chunks.collect::<Result<_>>()?);
        let spool = Arc::new(Spool::fill(input, usize::MAX).await?);
        let mut write = write.clone().truncate(step.is(Trait::StartsWithClearing)).reapply(true);
        if write.delete_missing {
            write = write.skipping_bad_rows();
        }
        let mut binding = Binding::new(&write, &spool.schema, &[], self.memory.describe(NAME).await?, &self.memory)?;
        let past = self.past.filter(|_| step.is(Trait::Remembers) && (spool.rows > 0 || write.is_dated_snapshot()));
        if let Some(past) = past {
            keep_order_types(&mut binding, &schema_of(&past.layout().order.columns), &spool)?;
            (binding.remembers, binding.floor) = (true, past.floor()?);
        }
        let batch = blocking(move || Batch::new(spool, binding, Budget::new(Some(usize::MAX), 1))).await?;
        if let (Some(recall), Some(past), true) = (&mut self.recall, self.past, write.clears_table()) {
            (recall.of_keys, recall.of_table) =
                (PastEvents::join(&[], past.layout())?, PastEvents::join(&[], past.layout())?);
        }
        let mut session = self.memory.begin(std::slice::from_ref(&batch.plan)).await?;
        let against = Against {
            profile: &Profile::default(),
            recall: past.and(self.recall.clone()),
            resolves: false,
            keeping: None,
        };
        let new = batch.stage(session.as_mut(), 0, against).await?.past;
        session.apply(0, None).await?;
        session.commit().await?;
        if let Some((recall, past)) = self.recall.as_mut().zip(past) {
            for (known, new) in [(&mut recall.of_keys, new.of_keys), (&mut recall.of_table, new.of_table)] {
                let new = new.iter().map(|events| events.stamped(stamp.0, stamp.1));
                *known = PastEvents::join(
                    &[Ok(known.clone())].into_iter().chain(new).collect::<Result<Vec<_>>>()?,
                    past.layout(),
                )?;
            }
        }
        Ok(())
    }
}
