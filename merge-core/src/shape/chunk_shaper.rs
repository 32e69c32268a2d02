//! What a write's expressions mean for the rows of one chunk.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, BooleanBufferBuilder, RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::nullif;
use arrow::datatypes::{DataType, Field, Schema};

use super::faults::{Fault, unknown_in, where_is};
use super::formula::{Formula, member};
use super::input_columns::Operands;
use super::operand::{Operand, Typing};
use super::shaping::{Round, Shaping, find};
use crate::contract::{Column, Error, Name, Result, positions};
use crate::events::Faults as BadRows;
use crate::events::RejectLog;
use crate::input::{Chunk, ChunkChange, Hint, Input, NewColumn};
use crate::spec::{Event, Markers, is_delta_feed};

/// Shapes the chunks of one input.
pub(super) struct ChunkShaper<'a> {
    shaping: &'a Shaping,
    rounds: Vec<Round<'a>>,
    operands: &'a Operands,
    /// The names of the shaped input's columns, which start with the input's own.
    names: Vec<String>,
    /// The columns of the input that it reads.
    pub(super) wanted: Vec<usize>,
    markers: Markers,
    marker: Option<usize>,
    /// The columns that a delete needs.
    of_deletes: Vec<usize>,
    /// The bad rows of all chunks.
    rejected: &'a RejectLog,
}

pub(super) struct ShapedChunk {
    pub(super) change: ChunkChange,
    /// Whether its first row is left out, and whether its last is the image of a row before an update.
    pub(super) starts_left_out: bool,
    ends_with_image: bool,
}

/// A chunk, as far as it has been shaped.
struct Rows<'a> {
    chunk: &'a Chunk,
    count: usize,
    /// By their position in the shaped input.
    derived: BTreeMap<usize, (Operand, &'a Formula)>,
    /// What the markers say, once those are known, and which rows then bring only their key.
    events: Vec<Event>,
    lack_values: BooleanBuffer,
}

impl ShapedChunk {
    /// Follows up a next chunk that starts with a row which is left out.
    pub(super) fn end_with_delete(&mut self) {
        if self.ends_with_image {
            self.change.deletes.push(self.change.rows - 1);
        }
    }
}

impl<'a> ChunkShaper<'a> {
    pub(super) fn new(
        shaping: &'a Shaping,
        rounds: Vec<Round<'a>>,
        operands: &'a Operands,
        schema: &Schema,
        rejected: &'a RejectLog,
    ) -> Result<Self> {
        let (write, own) = (operands.write(), operands.spool().schema.fields().len());
        let names: Vec<String> = schema.fields().iter().map(|field| field.name().clone()).collect();
        let marker = positions(schema, &write.op_column).pop();
        let read = shaping.columns().filter_map(|name| find(name, &names).transpose()).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            wanted: read.into_iter().chain(marker).filter(|position| *position < own).collect(),
            markers: Markers::new(write)?,
            of_deletes: positions(schema, write.key.iter().chain(&write.sequence).chain(&write.op_column)),
            shaping,
            rounds,
            operands,
            names,
            marker,
            rejected,
        })
    }

    pub(super) fn shape(&self, chunk: &Chunk) -> Result<ShapedChunk> {
        let count = chunk.rows.num_rows();
        let mut rows = Rows {
            chunk,
            count,
            derived: BTreeMap::new(),
            events: Vec::new(),
            lack_values: BooleanBuffer::new_unset(count),
        };
        self.derive(&mut rows)?;
        let mut bad: BTreeMap<usize, (String, &str)> = BTreeMap::new();
        let mut keeps = self.filter(&rows, &mut bad)?;
        keeps = &keeps | &of_rows(count, chunk.faults.iter().map(|(row, _)| *row));
        let deletes = self.deletes(&rows, &mut bad)?;
        let bring_values = &!&rows.lack_values & &!&deletes;
        let columns =
            rows.derived.iter().map(|(&position, own)| self.column(position, own, &rows, &bring_values, &mut bad));
        let columns: Vec<NewColumn> = columns.collect::<Result<_>>()?;
        self.check(&rows, &bring_values, &mut bad)?;

        let mut faults = BadRows::new(self.operands.write(), self.rejected);
        bad.retain(|row, _| keeps.value(*row) && chunk.faults.iter().all(|(unread, _)| unread != row));
        for (row, (cause, remedy)) in bad {
            faults.add(row, self.operands.write().bad_row(format!("{}: {cause}", chunk.origin.locate(row)), remedy))?;
        }
        // An image whose update is left out would pair up with the next row's.
        let is_image =
            |row: usize| rows.events.get(row) == Some(&Event::Before) && !is_delta_feed(self.operands.write());
        let orphans =
            of_rows(count, (1..count).filter(|&next| !keeps.value(next) && is_image(next - 1)).map(|next| next - 1));
        Ok(ShapedChunk {
            starts_left_out: count > 0 && !keeps.value(0),
            ends_with_image: count > 0 && keeps.value(count - 1) && is_image(count - 1),
            change: ChunkChange::new(keeps, columns, &(&deletes | &orphans), faults.of_rows)?,
        })
    }

    /// Adds the derived columns, and reads the markers as soon as their column is final.
    fn derive<'r>(&self, rows: &mut Rows<'r>) -> Result<()>
    where
        'a: 'r,
    {
        let is_marker = |(name, _): &(Name, &Formula)| name.find(&self.names).is_ok_and(|own| own == self.marker);
        let marked_from = self.rounds.iter().rposition(|round| round.iter().any(is_marker)).map_or(0, |last| last + 1);
        for position in 0..=self.rounds.len() {
            if let (true, Some(marker)) = (position == marked_from, self.marker) {
                self.read_markers(marker, rows)?;
            }
            let mut derived = Vec::new();
            for &(ref name, formula) in self.rounds.get(position).into_iter().flatten() {
                let value = formula.evaluate(&self.operands_of(formula, rows)?, rows.count, self.zone())?;
                derived.extend(name.find(&self.names)?.map(|position| (position, (value, formula))));
            }
            rows.derived.extend(derived);
        }
        Ok(())
    }

    fn read_markers(&self, marker: usize, rows: &mut Rows) -> Result<()> {
        let values = match rows.derived.get(&marker) {
            Some((operand, _)) => Arc::clone(&operand.values),
            None if marker < rows.chunk.rows.num_columns() => Arc::clone(rows.chunk.rows.column(marker)),
            None => return Ok(()),
        };
        let mut markers: Chunk = RecordBatch::try_from_iter([("", values)])?.into();
        markers.origin = rows.chunk.origin.clone();
        rows.events = self.markers.read(&markers, 0)?;
        rows.lack_values =
            rows.events.iter().map(|event| !event.brings_values() && *event != Event::Rejected).collect();
        Ok(())
    }

    fn zone(&self) -> Option<&str> {
        self.operands.write().time_zone.as_deref()
    }

    /// The columns that a formula reads. A delete does not bring those that it leaves empty.
    fn operands_of(&self, formula: &Formula, rows: &Rows) -> Result<Vec<Operand>> {
        let operand = |path: &Vec<Name>| {
            let (name, position) = (&path[0], find(&path[0], &self.names)?);
            let mut operand = match position {
                Some(position) if let Some((derived, _)) = rows.derived.get(&position) => derived.clone(),
                Some(position) if position < rows.chunk.rows.num_columns() => self.operands.of(rows.chunk, position)?,
                _ => self.absent(name, formula, rows.chunk)?,
            };
            if path.len() > 1 {
                let values = member(&operand.values, &path[1..]).map_err(|error| error.within(&formula.to_string()))?;
                operand = Operand { faults: operand.faults, ..Operand::new(values) };
            }
            if rows.lack_values.count_set_bits() > 0
                && let Some(nulls) = operand.without_blanks()?.values.logical_nulls()
            {
                operand.faults = operand.faults.and(&unknown_in(&(&rows.lack_values & &!nulls.inner()), name.as_str()));
            }
            Ok(operand)
        };
        formula.columns().iter().map(operand).collect()
    }

    /// A column that the input lacks. Partial rows may all leave out one of the table's.
    fn absent(&self, name: &Name, formula: &Formula, chunk: &Chunk) -> Result<Operand> {
        let count = chunk.rows.num_rows();
        let known: Vec<&str> = self.operands.known().iter().map(Column::name).collect();
        let spool = self.operands.spool();
        let may_be_left_out = spool.provenance.has_partial_rows && !chunk.has_fixed_columns
            || spool.schema.fields().iter().any(|field| Hint::Member.is_on(field));
        let stored = name.find(&known)?.filter(|_| may_be_left_out);
        let Some(stored) = stored else { return Err(formula.lacks(name, "the input", &self.names)) };
        let mut operand = Operand::new(new_null_array(self.operands.known()[stored].data_type(), count));
        if self.operands.write().takes("unchanged_value") {
            operand.faults = unknown_in(&BooleanBuffer::new_set(count), name.as_str());
        }
        Ok(operand)
    }

    fn test(&self, formula: &Formula, rows: &Rows) -> Result<(arrow::array::BooleanArray, super::faults::Faults)> {
        formula.test(&self.operands_of(formula, rows)?, rows.count, self.zone())
    }

    /// The rows that stay. A delete does unless a filter is false of it.
    fn filter(&self, rows: &Rows, bad: &mut BTreeMap<usize, (String, &'static str)>) -> Result<BooleanBuffer> {
        let mut keeps = BooleanBuffer::new_set(rows.count);
        for filter in &self.shaping.filters {
            let (truth, faults) = self.test(filter, rows)?;
            let is_undecided = &faults.rows(rows.count) | &(&rows.lack_values & &!&where_is(&truth, false));
            keeps = &keeps & &(&where_is(&truth, true) | &is_undecided);
            for (row, fault) in faults.iter().filter(|(row, _)| !rows.lack_values.value(*row)) {
                bad.entry(row).or_insert_with(|| filter.explain(fault));
            }
        }
        Ok(keeps)
    }

    /// The rows that become deletes.
    fn deletes(&self, rows: &Rows, bad: &mut BTreeMap<usize, (String, &'static str)>) -> Result<BooleanBuffer> {
        let Some(condition) = &self.shaping.delete_when else { return Ok(BooleanBuffer::new_unset(rows.count)) };
        let (truth, faults) = self.test(condition, rows)?;
        for (row, fault) in faults.within(&!&rows.lack_values).iter().filter(|(_, own)| matches!(own, Fault::Bad(_))) {
            bad.entry(row).or_insert_with(|| condition.explain(fault));
        }
        let has_no_meaning =
            of_rows(rows.count, (0..rows.events.len()).filter(|&row| rows.events[row] == Event::Rejected));
        Ok(&where_is(&truth, true) & &!&(&rows.lack_values | &has_no_meaning))
    }

    /// As in SQL, a row passes a check that is NULL of it.
    fn check(
        &self,
        rows: &Rows,
        judged: &BooleanBuffer,
        bad: &mut BTreeMap<usize, (String, &'static str)>,
    ) -> Result<()> {
        for check in &self.shaping.checks {
            let (truth, faults) = self.test(check, rows)?;
            for (row, fault) in faults.within(judged).iter().filter(|(_, own)| matches!(own, Fault::Bad(_))) {
                bad.entry(row).or_insert_with(|| check.explain(fault));
            }
            for row in (&where_is(&truth, false) & judged).set_indices() {
                bad.entry(row).or_insert_with(|| (format!("the row fails {check}"), "correct the row"));
            }
        }
        Ok(())
    }

    /// A derived column. An update that brings nothing of what it is derived from leaves it unchanged.
    fn column(
        &self,
        position: usize,
        (operand, formula): &(Operand, &Formula),
        rows: &Rows,
        bring_values: &BooleanBuffer,
        bad: &mut BTreeMap<usize, (String, &'static str)>,
    ) -> Result<NewColumn> {
        let (is_for_deletes, mut unchanged) = (self.of_deletes.contains(&position), Vec::new());
        let needs_it = |row: usize| match rows.events.get(row) {
            Some(Event::Truncate | Event::PassedOver) => false,
            _ => is_for_deletes || bring_values.value(row),
        };
        let mut sources = None;
        for (row, fault) in operand.faults.iter().filter(|(row, _)| needs_it(*row)) {
            if matches!(fault, Fault::Unknown(_)) && !is_for_deletes {
                let sources = match &sources {
                    Some(sources) => sources,
                    None => sources.insert(self.operands_of(formula, rows)?),
                };
                if sources.iter().all(|own| matches!(own.faults.0.get(&row), Some(Fault::Unknown(_)))) {
                    unchanged.push(row);
                    continue;
                }
            }
            bad.entry(row).or_insert_with(|| formula.explain(fault));
        }
        let (name, mut values) = (&self.names[position], Arc::clone(&operand.values));
        let field = match &operand.typing {
            Typing::Fixed => Field::new(name, values.data_type().clone(), true),
            Typing::Open(open) => open.field().map_or(Input::literal_field(name), |own| own.clone().with_name(name)),
            Typing::Loose => {
                values = operand.cast(&Column::new(Field::new("", DataType::Utf8, true)))?.values;
                Input::literal_field(name)
            }
        };
        if matches!(values.data_type(), DataType::Interval(_) | DataType::Duration(_)) {
            let cause = format!("{formula} is an interval, which no column holds");
            return Err(Error::usage(cause, "take its seconds with extract(epoch FROM ...)"));
        }
        if operand.faults.first().is_some() && !values.data_type().is_null() {
            values = nullif(&values, &operand.faults.rows(rows.count).into())?;
        }
        let unchanged = (!unchanged.is_empty()).then(|| of_rows(rows.count, unchanged));
        Ok(NewColumn::new(position, field, values, unchanged))
    }
}

/// Whether each of so many rows is among these.
fn of_rows(count: usize, rows: impl IntoIterator<Item = usize>) -> BooleanBuffer {
    let mut bits = BooleanBufferBuilder::new(count);
    bits.append_n(count, false);
    rows.into_iter().for_each(|row| bits.set_bit(row, true));
    bits.finish()
}
