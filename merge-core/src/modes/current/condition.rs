//! Takes the updates out of a timeline that `--update-when` is not true of.
//!
//! An update is judged against its key's row as the earlier events have left it. So the keys are followed side by side,
//! and each round evaluates the next event of them all.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::compute::interleave;

use crate::bind::{Binding, BoundIndex};
use crate::contract::{Column, Error, ErrorKind, Name, Result};
use crate::destinations::blocking;
use crate::events::{RowRef, Step, Timeline};
use crate::modes::lowering::Lowering;
use crate::modes::missing::flags;
use crate::modes::stored::Stored;
use crate::shape::{Formula, OpenText, Operand, Typing, member, where_is};
use crate::spec::Event;

/// An array, and a row in it. The arrays are a NULL, the batch's chunks, and the stored batches.
type Cell = (usize, usize);
const NULL: Cell = (0, 0);

/// The condition, bound to a write.
pub(crate) struct Condition {
    formula: Formula,
    /// One for each column of the formula.
    sides: Vec<Side>,
    zone: Option<String>,
}

struct Side {
    is_source: bool,
    column: Column,
    bound: Option<BoundIndex>,
    members: Vec<Name>,
}

impl Condition {
    /// # Errors
    /// It names no such columns, or their types do not fit it.
    pub(crate) fn bind(formula: &Formula, binding: &Binding) -> Result<Self> {
        let sides = formula.columns().iter().map(|path| Side::bind(path, formula, binding)).collect::<Result<_>>()?;
        let condition = Self { formula: formula.clone(), sides, zone: binding.write.time_zone.clone() };
        let empty = condition.sides.iter().map(|side| side.operand(new_null_array(side.column.data_type(), 0)));
        formula.test(&empty.collect::<Result<Vec<_>>>()?, 0, condition.zone.as_deref()).map(|_| condition)
    }

    /// The timeline without the updates that fail it. Those for which it has no value become violations.
    pub(crate) async fn apply(
        self: Arc<Self>,
        timeline: Arc<Timeline>,
        lowering: &mut Lowering<'_>,
    ) -> Result<Arc<Timeline>> {
        let binding = Arc::clone(&timeline.events.binding);
        let mut columns = binding.names(binding.roles.sequence.iter().chain(&binding.roles.soft_delete));
        columns.extend(self.sides.iter().map(|side| side.column.name().to_owned()));
        columns.retain(|name| binding.table.column(name).is_some());
        let stored = Stored::read(&timeline, None, &columns, lowering).await?;
        let (timeline, violations) = blocking(move || {
            let mut judge = Judge::new(&self, &timeline, &stored)?;
            judge.follow_all()?;
            let steps = timeline.steps.iter().zip(&judge.is_dropped).filter(|(_, is_dropped)| !**is_dropped);
            let steps = steps.map(|(step, _)| *step).collect();
            Ok((Timeline { steps, ..Timeline::clone(&timeline) }, judge.violations))
        })
        .await?;
        lowering.violations.extend(violations);
        Ok(timeline.into())
    }
}

impl Side {
    fn bind(path: &[Name], formula: &Formula, binding: &Binding) -> Result<Self> {
        let side = path.first().map(|name| name.as_str().to_lowercase());
        let ([_, name, members @ ..], Some(side @ ("source" | "target"))) = (path, side.as_deref()) else {
            let name = path.last().map_or("", Name::as_str);
            return Err(Error::usage(
                format!("{formula} does not say whose `{name}` it means"),
                format!("write source.{name} for the incoming row, or target.{name} for the stored one"),
            ));
        };
        let (bound_names, is_source) = (binding.names(&Vec::from_iter(binding.all_columns())), side == "source");
        let bound = name.find(&bound_names)?.map(BoundIndex);
        let column = match (bound, name.find(&binding.table.names())?) {
            (Some(bound), _) if is_source => binding.column(bound).clone(),
            (_, Some(own)) if !is_source => binding.table.columns[own].clone(),
            _ if is_source => return Err(formula.lacks(name, "both the input and the table", &bound_names)),
            _ => return Err(formula.lacks(name, "the table", &binding.table.names())),
        };
        Ok(Self { is_source, column, bound, members: members.to_vec() })
    }

    fn operand(&self, values: ArrayRef) -> Result<Operand> {
        let operand = Operand::new(member(&values, &self.members)?);
        let is_open = self.column.is_respelt() && operand.values.data_type().is_string();
        Ok(if is_open { Operand { typing: Typing::Open(OpenText::plain()), ..operand } } else { operand })
    }
}

/// The keys of a timeline, as far as they have been followed.
struct Judge<'a> {
    condition: &'a Condition,
    timeline: &'a Timeline,
    /// By side: the arrays of its cells, and each key's cell.
    arrays: Vec<Vec<ArrayRef>>,
    cells: Vec<Vec<Cell>>,
    is_live: Vec<bool>,
    /// By step. A stale one is older than the stored row, and is passed over whatever the condition says.
    is_stale: Vec<bool>,
    is_dropped: Vec<bool>,
    violations: Vec<(u64, Error)>,
}

impl<'a> Judge<'a> {
    fn new(condition: &'a Condition, timeline: &'a Timeline, stored: &Stored) -> Result<Self> {
        let (events, binding) = (&timeline.events, &timeline.events.binding);
        let arrays = condition.sides.iter().map(|Side { column, bound, .. }| {
            let or_null = |values: Option<&ArrayRef>, rows: &RecordBatch| {
                values.cloned().unwrap_or_else(|| new_null_array(column.data_type(), rows.num_rows()))
            };
            let of_chunks = events.chunks.iter().map(|own| or_null(bound.map(|bound| &own.rows[bound]), &own.rows));
            let of_stored = stored.batches.iter().map(|rows| or_null(rows.column_by_name(column.name()), rows));
            [new_null_array(column.data_type(), 1)].into_iter().chain(of_chunks).chain(of_stored).collect()
        });
        let row_of = |key: usize| match stored.rows_of(key) {
            [] => Ok(None),
            [(_, at)] => Ok(Some(*at)),
            _ => {
                let key = events.show_key(timeline.keys[key].first);
                let cause = format!("the table has the key {key} twice, so --update-when has no one row to go by");
                Err(Error::new(ErrorKind::DuplicateKey, cause).with_remedy("delete all but one of its rows"))
            }
        };
        let rows: Vec<Option<RowRef>> = (0..timeline.keys.len()).map(row_of).collect::<Result<_>>()?;
        let deleted = binding.roles.soft_delete.map(|column| binding.column(column).name());
        let deleted = stored.batches.iter().filter_map(|rows| rows.column_by_name(deleted?)).map(flags);
        let deleted = deleted.map(|flags| Ok(where_is(&flags?, true))).collect::<Result<Vec<_>>>()?;
        let is_live = |at: RowRef| deleted.get(at.chunk as usize).is_none_or(|own| !own.value(at.row as usize));
        let cell = |at: RowRef| (1 + events.chunks.len() + at.chunk as usize, at.row as usize);
        Ok(Self {
            arrays: arrays.collect(),
            cells: vec![rows.iter().map(|at| at.map_or(NULL, cell)).collect(); condition.sides.len()],
            is_live: rows.iter().map(|at| at.is_some_and(is_live)).collect(),
            is_stale: are_stale(timeline, stored, &rows)?,
            is_dropped: vec![false; timeline.steps.len()],
            violations: Vec::new(),
            condition,
            timeline,
        })
    }

    fn follow_all(&mut self) -> Result<()> {
        let steps = &self.timeline.steps;
        let moved: HashSet<RowRef> = self.timeline.moves.iter().flatten().copied().collect();
        let due: Vec<usize> = (0..steps.len()).filter(|&step| !self.is_stale[step]).collect();
        let mut seen = vec![0; self.is_live.len()];
        for stretch in due.split(|&step| steps[step].event == Event::Truncate) {
            let mut rounds: Vec<Vec<usize>> = Vec::new();
            for &step in stretch {
                let nth = &mut seen[steps[step].key as usize];
                rounds.resize(rounds.len().max(*nth + 1), Vec::new());
                rounds[*nth].push(step);
                *nth += 1;
            }
            for round in rounds {
                let is_judged = |step: &usize| self.updates(steps[*step]) && !moved.contains(&steps[*step].at);
                self.judge(&round.iter().copied().filter(is_judged).collect::<Vec<_>>())?;
                round.into_iter().for_each(|step| self.follow(step));
            }
            seen.fill(0);
            self.is_live.fill(false);
        }
        Ok(())
    }

    fn updates(&self, step: Step) -> bool {
        matches!(step.event, Event::Update | Event::Upsert) && self.is_live[step.key as usize]
    }

    /// The cell that an event has for a side's column, unless it leaves that unchanged.
    fn brought(&self, side: usize, at: RowRef) -> Option<Cell> {
        let (column, events) = (self.condition.sides[side].bound?, &self.timeline.events);
        let (chunk, row) = (&events.chunks[at.chunk as usize], at.row as usize);
        let is_kept = events.binding.ignores_nulls(column) && chunk.rows[column].is_null(row);
        (chunk.brings(column, row) && !is_kept).then_some((1 + at.chunk as usize, row))
    }

    fn judge(&mut self, updates: &[usize]) -> Result<()> {
        let (Condition { formula, sides, zone }, steps) = (self.condition, &self.timeline.steps);
        let operands = sides.iter().enumerate().map(|(nth, side)| {
            let cell = |&step: &usize| {
                let own = if side.is_source { self.brought(nth, steps[step].at) } else { None };
                own.unwrap_or(self.cells[nth][steps[step].key as usize])
            };
            let arrays: Vec<&dyn Array> = self.arrays[nth].iter().map(AsRef::as_ref).collect();
            side.operand(interleave(&arrays, &updates.iter().map(cell).collect::<Vec<_>>())?)
        });
        let (truth, faults) = formula.test(&operands.collect::<Result<Vec<_>>>()?, updates.len(), zone.as_deref())?;
        (!&where_is(&truth, true)).set_indices().for_each(|nth| self.is_dropped[updates[nth]] = true);
        let room = self.timeline.events.binding.write.most_bad_rows().saturating_sub(self.violations.len());
        self.violations.extend(faults.iter().take(room).map(|(nth, fault)| {
            let number = self.timeline.events.input_number(steps[updates[nth]].at);
            (number, Error::new(ErrorKind::BadRow, formula.explain(fault).0))
        }));
        Ok(())
    }

    fn follow(&mut self, position: usize) {
        let (step, binding) = (self.timeline.steps[position], &self.timeline.events.binding);
        let (key, updates) = (step.key as usize, self.updates(step));
        let adds = matches!(step.event, Event::Insert | Event::Upsert) && !self.is_live[key];
        for (nth, side) in self.condition.sides.iter().enumerate().filter(|_| !self.is_dropped[position]) {
            let is_updated = updates && side.bound.is_some_and(|column| binding.roles.updated.contains(&column));
            self.cells[nth][key] = match self.brought(nth, step.at) {
                Some(cell) if adds || is_updated => cell,
                None if adds && binding.roles.soft_delete.is_none() => NULL,
                _ => self.cells[nth][key],
            };
        }
        self.is_live[key] = adds || self.is_live[key] && step.event != Event::Delete;
    }
}

/// Whether each step is older than its key's stored row. `rows` has those by key.
fn are_stale(timeline: &Timeline, stored: &Stored, rows: &[Option<RowRef>]) -> Result<Vec<bool>> {
    let (binding, order) = (&timeline.events.binding, timeline.events.binding.order());
    if !binding.stores_sequence() {
        return Ok(vec![false; timeline.steps.len()]);
    }
    let places = |rows: &RecordBatch| order.sortable(&order.values_in(rows)?);
    let of_events = timeline.events.chunks.iter().map(|chunk| places(&chunk.rows)).collect::<Result<Vec<_>>>()?;
    let of_stored = stored.batches.iter().map(places).collect::<Result<Vec<_>>>()?;
    let is_stale = |step: &Step| {
        let stored = if step.event.has_key() { rows[step.key as usize] } else { None };
        stored.is_some_and(|stored| {
            of_events[step.at.chunk as usize].row(step.at.row as usize).data()
                < of_stored[stored.chunk as usize].row(stored.row as usize).data()
        })
    };
    Ok(timeline.steps.iter().map(is_stale).collect())
}
