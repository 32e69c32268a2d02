//! Fills one column of an input by a look-up, a window of chunks at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat_batches, filter_record_batch, interleave};
use arrow::datatypes::{Field, Schema};
use rayon::prelude::*;

use super::dimension::Dimension;
use super::versions::{Found, Versions};
use crate::cast::{comparable, show_value};
use crate::contract::{Destination, Error, KeyIndex, Name, Result, Table, distinct_rows, positions, suggest};
use crate::destinations::blocking;
use crate::events::Faults as BadRows;
use crate::events::RejectLog;
use crate::input::{Budget, Chunk, ChunkChange, NewColumn, Reshaping, Spool};
use crate::shape::{Fault, Operand, Operands, with_new_columns};
use crate::spec::{Event, Lookup, Markers, Write};

/// The write's look-ups with their columns' names. One that reads another's column follows that.
pub(in crate::write) fn in_their_order(write: &Write) -> Vec<(&String, &Lookup)> {
    let (mut ordered, mut due) = (Vec::new(), Vec::from_iter(&write.lookup));
    while !due.is_empty() {
        let is_ready = |(name, lookup): &(&String, &Lookup)| {
            let mut others = due.iter().filter(|(other, _)| other != name);
            !others.any(|(other, _)| lookup.operands().any(|read| read.eq_ignore_ascii_case(other)))
        };
        ordered.push(due.remove(due.iter().position(is_ready).unwrap_or(0)));
    }
    ordered
}

/// The input's columns after all look-ups. Those that are looked up have no type yet.
pub(in crate::write) fn columns_with_lookups(input: Schema, write: &Write) -> Result<Schema> {
    in_their_order(write).into_iter().try_fold(input, |input, (name, lookup)| with_column(&input, name, lookup))
}

fn with_column(input: &Schema, name: &str, lookup: &Lookup) -> Result<Schema> {
    with_new_columns(input, [Name::parse(name)], lookup.operands().map(|name| Name::parse(name)))
}

/// One look-up, bound to an input and to its dimension.
pub(in crate::write) struct Filler {
    dimension: Dimension,
    operands: Operands,
    /// The input's columns with the new one, and the position of that.
    schema: Schema,
    position: usize,
    /// The positions of the key, and after them that of any time.
    read: Vec<usize>,
    marker: Option<(usize, Markers)>,
    /// Whether a delete needs the new column too.
    is_for_deletes: bool,
    rejected: RejectLog,
}

/// What one chunk asks.
struct Questions {
    chunk: Chunk,
    /// The key, and then any time, in the dimension's types.
    operands: Vec<Operand>,
    /// The rows that need a value, and each row's key among those of its window.
    needs: BooleanBuffer,
    numbers: Vec<u32>,
}

/// The distinct keys that some rows ask for, and their numbers in an index.
type Keys = (RecordBatch, Vec<u32>);

impl Filler {
    pub(in crate::write) async fn new(
        destination: &dyn Destination,
        (name, lookup): (&String, &Lookup),
        operands: Operands,
    ) -> Result<Arc<Self>> {
        let (write, input) = (operands.write(), &operands.spool().schema);
        let names: Vec<&String> = input.fields().iter().map(|field| field.name()).collect();
        let find = |read: &String| {
            let lacks = || Error::schema(format!("the input has no column `{read}`"), suggest(read, &names));
            Name::parse(read).find(&names)?.ok_or_else(lacks)
        };
        let schema = with_column(input, name, lookup)?;
        let position = positions(&schema, [name]).pop().unwrap_or(names.len());
        Ok(Arc::new(Self {
            read: lookup.operands().map(find).collect::<Result<_>>()?,
            dimension: Dimension::read(destination, lookup, write.time_zone.as_deref()).await?,
            marker: positions(input, &write.op_column).pop().zip(Some(Markers::new(write)?)),
            is_for_deletes: positions(&schema, write.key.iter().chain(&write.sequence)).contains(&position),
            rejected: RejectLog::default(),
            operands,
            schema,
            position,
        }))
    }

    /// The input with the new column.
    pub(in crate::write) async fn fill(
        self: Arc<Self>,
        destination: &dyn Destination,
        budget: Budget,
    ) -> Result<Spool> {
        let (spool, is_keyed) = (Arc::clone(self.operands.spool()), self.operands.write().is_keyed());
        let (mut reshaping, mut changes) = (Reshaping::new(Arc::clone(&spool), budget.input(is_keyed)), Vec::new());
        for window in spool.windows(budget.session()) {
            let ((asked, _, versions), this) = (self.read_window(destination, window).await?, Arc::clone(&self));
            let answer = move || {
                let own = asked.par_iter().map(|questions| {
                    let mut change = this.answer(questions, &versions)?;
                    reshaping.put_aside(&mut change).map(|()| change)
                });
                Ok((own.collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?, reshaping))
            };
            let (own, same) = blocking(answer).await?;
            reshaping = same;
            changes.extend(own);
        }
        let (none, column) =
            (BooleanBuffer::new_set(0), self.column(new_null_array(self.dimension.value.data_type(), 0), None));
        let empty = ChunkChange::new(none.clone(), vec![column], &none, Default::default())?;
        blocking(move || reshaping.finish(&self.schema, empty, changes)).await
    }

    /// The write that gives the dimension the keys of which it has no row, with those, unless there are none.
    pub(in crate::write) async fn placeholders(
        self: &Arc<Self>,
        destination: &dyn Destination,
        budget: Budget,
    ) -> Result<Option<(Write, RecordBatch)>> {
        let mut unknown = Vec::new();
        for window in self.operands.spool().windows(budget.session()) {
            let (_, (keys, numbers), versions) = self.read_window(destination, window).await?;
            let is_unknown: BooleanArray = numbers.iter().map(|&key| Some(!versions.is_known[key as usize])).collect();
            unknown.push(filter_record_batch(&keys, &is_unknown)?);
        }
        let schema = Table::new(self.dimension.key.clone()).nullable_schema();
        let keys = blocking(move || distinct_rows(&concat_batches(&schema, &unknown)?)).await?;
        Ok((keys.num_rows() > 0).then(|| (self.dimension.placeholder_write(), keys)))
    }

    /// What the chunks ask, their distinct keys with their numbers, and the dimension's rows of those.
    async fn read_window(
        self: &Arc<Self>,
        destination: &dyn Destination,
        window: Range<usize>,
    ) -> Result<(Vec<Questions>, Keys, Versions)> {
        let this = Arc::clone(self);
        let (asked, index, keys) = blocking(move || this.ask_all(window)).await?;
        let (stored, this) = (self.dimension.rows_of(destination, &keys.0).await?, Arc::clone(self));
        Ok((asked, keys, blocking(move || Versions::new(&this.dimension, &index, &stored)).await?))
    }

    fn ask_all(&self, window: Range<usize>) -> Result<(Vec<Questions>, KeyIndex, Keys)> {
        let (key, spool) = (&self.dimension.key, self.operands.spool());
        let wanted: Vec<usize> = self.read.iter().chain(self.marker.as_ref().map(|(own, _)| own)).copied().collect();
        let asked = window.into_par_iter().map(|index| self.ask(spool.columns(index, &wanted)?));
        let mut asked = asked.collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?;
        let mut index = KeyIndex::new(key.iter().map(|column| column.data_type().clone()), 0)?;
        let (mut is_listed, mut firsts, mut listed) = (Vec::new(), Vec::new(), Vec::new());
        for (nth, Questions { operands, needs, numbers, .. }) in asked.iter_mut().enumerate() {
            let own: Vec<ArrayRef> =
                key.iter().zip(&*operands).map(|(column, own)| comparable(&own.values, column)).collect();
            *numbers = index.insert(&own)?;
            is_listed.resize(index.len(), false);
            let whole = own.iter().filter_map(Array::logical_nulls).fold(needs.clone(), |all, own| &all & own.inner());
            for row in
                whole.set_indices().filter(|&row| !std::mem::replace(&mut is_listed[numbers[row] as usize], true))
            {
                firsts.push((nth, row));
                listed.push(numbers[row]);
            }
        }
        let distinct = (0..key.len()).map(|column| {
            let arrays: Vec<&dyn Array> = asked.iter().map(|own| own.operands[column].values.as_ref()).collect();
            interleave(&arrays, &firsts)
        });
        let keys =
            RecordBatch::try_new(Table::new(key.clone()).nullable_schema(), distinct.collect::<Result<_, _>>()?)?;
        Ok((asked, index, (keys, listed)))
    }

    fn ask(&self, chunk: Chunk) -> Result<Questions> {
        let columns = self.read.iter().zip(self.dimension.key.iter().chain(&self.dimension.time));
        let cast = |(&position, column)| {
            let cast = self.operands.of(&chunk, position)?.without_blanks()?.cast(column);
            cast.map_err(|error: Error| error.in_column(self.schema.field(position).name()))
        };
        let mut events = match &self.marker {
            Some((position, markers)) => markers.read(&chunk, *position)?,
            None => vec![Event::Upsert; chunk.rows.num_rows()],
        };
        chunk.deletes.iter().for_each(|&row| events[row] = Event::Delete);
        let bad = chunk.faults.iter().map(|(row, _)| row).chain(chunk.refusals.iter().map(|(row, _)| row));
        bad.for_each(|&row| events[row] = Event::Rejected);
        let needs_value = |event: Event| event.brings_values() || self.is_for_deletes && event.has_key();
        let needs = BooleanBuffer::collect_bool(events.len(), |row| needs_value(events[row]));
        Ok(Questions { operands: columns.map(cast).collect::<Result<_>>()?, needs, numbers: Vec::new(), chunk })
    }

    fn answer(&self, questions: &Questions, versions: &Versions) -> Result<ChunkChange> {
        const NULL: (usize, usize) = (1, 0);
        const DEFAULT: (usize, usize) = (2, 0);
        let (Questions { operands, needs, numbers, .. }, dimension) = (questions, &self.dimension);
        let (key, time) = operands.split_at(dimension.key.len());
        let found = versions.find(numbers, time.first().map(|time| &time.values))?;
        let nulls = operands.iter().filter_map(|own| own.values.logical_nulls());
        let is_whole = nulls.fold(BooleanBuffer::new_set(needs.len()), |all, own| &all & own.inner());
        let (mut picks, mut unchanged) = (vec![NULL; needs.len()], vec![false; needs.len()]);
        let mut bad = BadRows::new(self.operands.write(), &self.rejected);
        for row in needs.set_indices() {
            let is_left_out = |own: &Operand| matches!(own.faults.0.get(&row), Some(Fault::Unknown(_)));
            let found = if is_whole.value(row) { found[row] } else { Found::Nothing };
            match found {
                Found::Row(stored) => picks[row] = (0, stored as usize),
                _ if key.iter().all(is_left_out) && !self.is_for_deletes => unchanged[row] = true,
                _ => match self.why_bad(questions, row, found) {
                    Some(error) => bad.add(row, error)?,
                    None if dimension.default.is_some() => picks[row] = DEFAULT,
                    None => {}
                },
            }
        }
        let null = new_null_array(dimension.value.data_type(), 1);
        let values = interleave(&[&versions.values, &null, dimension.default.as_ref().unwrap_or(&null)], &picks)?;
        let column = self.column(values, unchanged.contains(&true).then(|| unchanged.into()));
        let all = BooleanBuffer::new_set(needs.len());
        ChunkChange::new(all.clone(), vec![column], &!&all, bad.of_rows)
    }

    /// The error of a row that has not found one value. `None` if it gets the default, or has no key and so gets NULL.
    fn why_bad(&self, Questions { chunk, operands, .. }: &Questions, row: usize, found: Found) -> Option<Error> {
        let (Dimension { name, key, default, .. }, own) = (&self.dimension, self.schema.field(self.position).name());
        let given = |nth: usize| show_value(chunk.rows.column(self.read[nth]), row);
        let show = || {
            let pairs = key.iter().enumerate().map(|(nth, column)| format!("{} = {}", column.name(), given(nth)));
            let time = (operands.len() > key.len()).then(|| format!(" at {}", given(key.len())));
            pairs.collect::<Vec<_>>().join(", ") + &time.unwrap_or_default()
        };
        let is_null = |own: &Operand| own.values.is_null(row) && !own.faults.0.contains_key(&row);
        // A key that does not fit its column is just one that the dimension lacks.
        let faults = operands.iter().enumerate().filter_map(|(nth, own)| Some((nth, own.faults.0.get(&row)?)));
        let mut faults = faults.filter(|(nth, fault)| *nth >= key.len() || matches!(fault, Fault::Unknown(_)));
        let (cause, remedy) = match faults.next() {
            _ if found == Found::Several => {
                (format!("{name} has several rows with {}", show()), "match its whole key in `on`")
            }
            _ if operands[..key.len()].iter().any(is_null) => return None,
            Some((_, fault)) => (format!("nothing can be looked up, since {fault}"), "correct the row"),
            None if default.is_some() => return None,
            None => (
                format!("{name} has no row with {}", show()),
                "load that first, or give the look-up a `default` or `placeholder = true`",
            ),
        };
        Some(self.operands.write().bad_row(format!("{}: {cause}", chunk.origin.locate(row)), remedy).in_column(own))
    }

    fn column(&self, values: ArrayRef, unchanged: Option<BooleanBuffer>) -> NewColumn {
        let field = Field::new(self.schema.field(self.position).name(), values.data_type().clone(), true);
        NewColumn::new(self.position, field, values, unchanged)
    }
}
