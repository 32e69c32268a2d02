//! The entry that lists a table's remembered events, and how a write reads those and adds its own.
//!
//! A write reads the pages before it has a lock. That is safe because each change to them changes this entry, which
//! its session checks.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::once;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{FieldRef, Schema};
use chrono::{TimeDelta, Utc};
use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::digest::key_hashes;
use super::keys::{INDEX_KEY, encode};
use super::pages::{decode_page, decode_position, encode_page, encode_position};
use super::shelf::{Shelf, events_in, key_names};
use crate::bind::{Binding, Order, Position};
use crate::contract::{Column, Destination, Entries, Error, RecordQuery, Result, Table};
use crate::destinations::blocking;
use crate::events::constant;
use crate::past::{NewPast, PastEvents, PastLayout, Recall, prune};
use crate::spec::Prefer;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PastIndex {
    /// The number of the next segment, and so of the next write that remembers anything.
    pub(crate) next: u64,
    /// What the events are of, and what orders them. A page without rows has the types of the order.
    key: BTreeSet<String>,
    order: Vec<String>,
    prefer: Prefer,
    is_history: bool,
    order_types: Option<String>,
    /// See [`Recall`]. Each place is a page.
    columns: Vec<String>,
    added: BTreeMap<String, String>,
    floor: Option<String>,
    /// The floor as its user typed it.
    pub(crate) forgotten_before: Option<String>,
    of_keys: Shelf<b'e'>,
    of_table: Shelf<b't'>,
}

/// What a write changes in a record, beyond its own entries.
#[derive(Default)]
pub(crate) struct RecordChange {
    pub(crate) entries: Entries,
    pub(crate) expired: Vec<Range<String>>,
}

/// The part of the remembered events that a write has to read.
pub(crate) enum Wanted {
    /// Those that a batch needs whose events start at this place. `None` is after all others. If it gives the keys of its
    /// events up to a place, it needs no other keys'. Segments are joined only up to so many events.
    From(Option<Position>, Box<LateKeys>, usize),
    All,
}

pub(crate) type LateKeys = dyn FnOnce(&Position) -> Result<Option<Vec<Vec<ArrayRef>>>> + Send;

/// An index, with the events that one write has read.
#[derive(Clone)]
pub(crate) struct OpenPast {
    /// As it is stored, and as it will be if the write remembers nothing.
    stored: PastIndex,
    index: PastIndex,
    layout: PastLayout,
    pub(crate) recall: Recall,
    /// For each shelf, the position from which the next segment takes the others in, and their events.
    to_join: [(usize, PastEvents); 2],
}

impl PastIndex {
    /// How many events the table remembers.
    pub(crate) fn len(&self) -> u64 {
        self.of_keys.len() + self.of_table.len()
    }

    /// Whether a write has ever had the table remember its events.
    pub(crate) fn has_order(&self) -> bool {
        self.order_types.is_some()
    }

    /// Whether its events are of the write's key and order.
    fn is_for(&self, binding: &Binding) -> bool {
        let layout = PastLayout::of(binding);
        self.key == key_names(&layout).into_iter().collect()
            && (&self.order, self.prefer, self.is_history)
                == (&layout.order.names(), layout.order.prefer, layout.is_history)
    }

    /// Whether the write has the table forget all events.
    pub(crate) fn is_cleared_by(&self, binding: &Binding) -> bool {
        binding.write.clears_table() || binding.write.redefine || binding.remembers && !self.is_for(binding)
    }

    /// The types that the order's columns have had.
    pub(crate) fn order_types(&self, binding: &Binding) -> Result<Arc<Schema>> {
        let types = self.order_types.as_deref().filter(|_| !self.is_cleared_by(binding));
        types.map_or(Ok(Arc::new(Schema::empty())), |page| Ok(decode_page(page)?.schema()))
    }

    pub(crate) fn floor(&self, binding: &Binding) -> Result<Option<Position>> {
        let floor = self.floor.as_deref().filter(|_| !self.is_cleared_by(binding));
        floor.map(|page| decode_position(page, &binding.order())).transpose()
    }

    /// The index without any event, and the ranges of the pages that it no longer needs.
    fn cleared(&self) -> (Self, Vec<Range<String>>) {
        let mut old = self.clone();
        (
            Self { next: self.next, ..Self::default() },
            old.of_keys.cut(0).into_iter().chain(old.of_table.cut(0)).collect(),
        )
    }

    /// What a write changes that remembers nothing, and empties the table or changes its kind.
    pub(crate) fn clearing(&self) -> Result<RecordChange> {
        let (index, expired) = self.cleared();
        let entries =
            if index == *self { Entries::new() } else { Entries::from([(INDEX_KEY.to_owned(), encode(&index)?)]) };
        Ok(RecordChange { entries, expired })
    }

    /// Reads what the write needs.
    pub(crate) async fn open(
        &self,
        destination: &dyn Destination,
        binding: &Binding,
        wanted: Wanted,
    ) -> Result<OpenPast> {
        let layout = PastLayout::of(binding);
        let mut index = if self.is_cleared_by(binding) { self.cleared().0 } else { self.clone() };
        (index.key, index.order) = (key_names(&layout).into_iter().collect(), layout.order.names());
        (index.prefer, index.is_history) = (layout.order.prefer, layout.is_history);
        let types = Schema::new(layout.order.columns.iter().map(Column::nullable_field).collect::<Vec<_>>());
        index.order_types = Some(encode_page(&RecordBatch::new_empty(Arc::new(types)))?);
        OpenPast::read(self.clone(), index, layout, wanted, (destination, &binding.write.table)).await
    }

    /// Reads all events, for a table that no write is bound to.
    ///
    /// # Errors
    /// The table has never had a write with an order, or has lost a column of its key.
    pub(crate) async fn open_all(&self, destination: &dyn Destination, name: &str, table: &Table) -> Result<OpenPast> {
        let key: Option<Vec<Column>> = self.key.iter().map(|name| table.column(name).cloned()).collect();
        let (Some(key), Some(types)) = (key, &self.order_types) else {
            return Err(Error::usage(
                "the table remembers no order of its events",
                "check its name; a table learns its order from a write with --sequence or --as-of",
            ));
        };
        let column =
            |field: &FieldRef| table.column(field.name()).cloned().unwrap_or_else(|| Column::new((**field).clone()));
        let order =
            Order { columns: decode_page(types)?.schema().fields().iter().map(column).collect(), prefer: self.prefer };
        let layout = PastLayout { key, order, table: table.clone(), is_history: self.is_history };
        OpenPast::read(self.clone(), self.clone(), layout, Wanted::All, (destination, name)).await
    }

    fn pages(&self, wanted: Wanted, layout: &PastLayout) -> Result<Pages> {
        let Wanted::From(earliest, late_keys, most_joined) = wanted else {
            let keys =
                [self.of_keys.pages(0..usize::MAX, None, layout), self.of_table.pages(0..usize::MAX, None, layout)];
            return Ok(Pages { keys: keys.concat(), joined: [0, 0], late: Late::All });
        };
        let joined = [self.of_keys.first_to_join(most_joined), self.of_table.first_to_join(most_joined)];
        let reached = |latest: Option<Position>| {
            latest.filter(|latest| earliest.as_ref().is_some_and(|earliest| earliest <= latest))
        };
        let (of_keys, of_table) = (self.of_keys.latest(layout)?, self.of_table.latest(layout)?);
        // A key with one row may have been truncated before or after any of its own events.
        let [of_keys, of_table] = match of_keys {
            Some(_) if !layout.is_history => std::array::repeat(reached(of_keys.max(of_table))),
            _ => [of_keys, of_table].map(reached),
        };
        let mut keys = self.of_table.pages(if of_table.is_some() { 0 } else { joined[1] }..usize::MAX, None, layout);
        keys.extend(self.of_keys.pages(joined[0]..usize::MAX, None, layout));
        let late = match of_keys.map(|latest| late_keys(&latest)).transpose()? {
            None => Late::Hashes(Vec::new()),
            Some(None) => Late::All,
            Some(Some(keys)) => {
                let hashes = keys.iter().map(|key| key_hashes(&key_names(layout), key));
                Late::Hashes(hashes.collect::<Result<Vec<_>>>()?.concat())
            }
        };
        match &late {
            Late::Hashes(hashes) if hashes.is_empty() => {}
            Late::Hashes(hashes) => keys.extend(self.of_keys.pages(0..joined[0], Some(hashes), layout)),
            Late::All => keys.extend(self.of_keys.pages(0..joined[0], None, layout)),
        }
        Ok(Pages { keys, joined, late })
    }
}

/// The pages that a write reads.
struct Pages {
    keys: Vec<String>,
    /// For each shelf, the position from which its segments are joined.
    joined: [usize; 2],
    late: Late,
}

/// The keys whose events have all been read.
enum Late {
    Hashes(Vec<u64>),
    All,
}

impl Late {
    /// Their events. The pages also have some events of other keys, which would tell half a story. It blocks.
    fn among(self, pages: &Entries, range: Range<String>, layout: &PastLayout) -> Result<PastEvents> {
        match self {
            Self::All => events_in(pages, range, layout),
            Self::Hashes(hashes) if hashes.is_empty() => PastEvents::join(&[], layout),
            Self::Hashes(hashes) => {
                let (events, wanted) = (events_in(pages, range, layout)?, HashSet::<u64>::from_iter(hashes));
                let hashes = key_hashes(&key_names(layout), &events.key(layout))?;
                events.filter(|event| wanted.contains(&hashes[event]))
            }
        }
    }
}

impl OpenPast {
    async fn read(
        stored: PastIndex,
        mut index: PastIndex,
        layout: PastLayout,
        wanted: Wanted,
        (destination, table): (&dyn Destination, &str),
    ) -> Result<Self> {
        let new = layout.table.names().into_iter().filter(|name| !index.columns.iter().any(|known| known == name));
        index.columns.extend(new.map(str::to_owned).collect::<Vec<_>>());
        let (Pages { keys, joined, late }, index, layout) =
            blocking(move || index.pages(wanted, &layout).map(|pages| (pages, index, layout))).await?;
        let pages = if keys.is_empty() {
            Entries::new()
        } else {
            destination.read_record(table, &RecordQuery::Keys(keys)).await?
        };
        blocking(move || {
            let added =
                index.added.iter().map(|(name, page)| Ok((name.clone(), decode_position(page, &layout.order)?)));
            let recall = Recall {
                columns: index.columns.clone(),
                added: added.collect::<Result<_>>()?,
                of_keys: late.among(&pages, index.of_keys.range_from(0), &layout)?,
                of_table: events_in(&pages, index.of_table.range_from(0), &layout)?,
            };
            let to_join = [
                (joined[0], events_in(&pages, index.of_keys.range_from(joined[0]), &layout)?),
                (joined[1], events_in(&pages, index.of_table.range_from(joined[1]), &layout)?),
            ];
            Ok(Self { stored, index, layout, recall, to_join })
        })
        .await
    }

    pub(crate) fn floor(&self) -> Result<Option<Position>> {
        self.index.floor.as_deref().map(|page| decode_position(page, &self.layout.order)).transpose()
    }

    pub(crate) fn layout(&self) -> &PastLayout {
        &self.layout
    }

    /// The number that the write's own events get as their origin.
    pub(crate) fn origin(&self) -> u64 {
        self.index.next
    }

    /// Has the write keep these events in place of all that were read. Those were [all](Wanted::All).
    pub(crate) fn replace(&mut self, of_keys: PastEvents, of_table: PastEvents) {
        self.to_join = [(0, of_keys), (0, of_table)];
    }

    /// Has the events follow their table, whose columns have become those of `table`. `rename` gives each one's new
    /// name, and to one that has been dropped a name that no table has. It has read them [all](Wanted::All).
    pub(crate) fn alter(&mut self, table: &Table, rename: impl Fn(&str) -> String + Copy) -> Result<()> {
        let page = |page: &mut String| {
            let rows = decode_page(page)?;
            let names = rows.schema_ref().fields().iter().map(|field| rename(field.name()));
            let columns = names.zip(rows.columns()).map(|(name, values)| (name, Arc::clone(values), true));
            encode_page(&RecordBatch::try_from_iter_with_nullable(columns)?).map(|renamed| *page = renamed)
        };
        let PastIndex { key, order, order_types, columns, added, floor, .. } = &mut self.index;
        *key = key.iter().map(|name| rename(name)).collect();
        order.iter_mut().chain(columns).for_each(|name| *name = rename(name));
        *added = std::mem::take(added).into_iter().map(|(name, place)| (rename(&name), place)).collect();
        order_types.iter_mut().chain(floor).chain(added.values_mut()).try_for_each(page)?;
        for column in self.layout.key.iter_mut().chain(&mut self.layout.order.columns) {
            *column = table.column(&rename(column.name())).cloned().unwrap_or_else(|| column.clone());
        }
        self.layout.table = table.clone();
        self.replace(self.recall.of_keys.renamed(rename)?, self.recall.of_table.renamed(rename)?);
        Ok(())
    }

    /// Has the table forget the events before this value of the order's first column. It has read them [all](Wanted::All).
    pub(crate) fn forget_before(&mut self, value: &str) -> Result<()> {
        let order = &self.layout.order;
        let mut values: Vec<ArrayRef> =
            order.columns.iter().map(|column| new_null_array(column.data_type(), 1)).collect();
        values[0] = constant(value, &order.columns[0], "--forget-before")?;
        let (floor, tomorrow) =
            (order.position(&values, 0)?, (Utc::now() + TimeDelta::days(2)).date_naive().to_string());
        if let Some(known) = self.floor()?.filter(|known| floor < *known) {
            let cause = format!("the table has forgotten the events before {} already", known.show());
            return Err(Error::input(cause, "to take older ones all the same, write with --redefine"));
        }
        if order.columns[0].data_type().is_temporal() && order.prefer == Prefer::Higher {
            values[0] = constant(&tomorrow, &order.columns[0], "").unwrap_or(Arc::clone(&values[0]));
            if floor > order.position(&values, 0)? {
                let cause = format!("{value} is still to come, so the events until then would all be bad rows");
                return Err(Error::usage(cause, "correct --forget-before"));
            }
        }
        (self.index.floor, self.index.forgotten_before) =
            (Some(encode_position(&floor, order)?), Some(value.to_owned()));
        Ok(())
    }

    /// The change to the record that adds the write's events. They make no others needless before the second
    /// `held_until`. Also returns how many events the table then remembers. It blocks.
    pub(crate) fn change(&self, new: &NewPast, held_until: i64) -> Result<(RecordChange, u64)> {
        let (mut index, layout, mut change) = (self.index.clone(), &self.layout, RecordChange::default());
        if index.len() == 0 {
            change.expired = self.stored.cleared().1;
        }
        let floor = self.floor()?;
        let stamped = |events: Result<PastEvents>| events?.stamped(self.origin(), held_until);
        let [(first_of_keys, old_of_keys), (first_of_table, old_of_table)] = &self.to_join;
        let of_table = once(Ok(old_of_table.clone())).chain(new.of_table.iter().cloned().map(Ok).map(stamped));
        let mut of_table = PastEvents::join(&of_table.collect::<Result<Vec<_>>>()?, layout)?;
        if let Some(floor) = &floor {
            let places = layout.order.sortable(&of_table.places(layout))?;
            of_table = of_table.filter(|event| places.row(event).data() >= &floor.bytes[..])?;
        }
        change.expired.extend(index.of_keys.cut(*first_of_keys).into_iter().chain(index.of_table.cut(*first_of_table)));
        let of_keys = once(Ok(old_of_keys.clone())).chain(new.of_all_keys().map(stamped));
        let needed = |pieces: Vec<PastEvents>| match PastEvents::join(&pieces, layout)? {
            events if old_of_keys.len() == 0 => Ok(events),
            events => prune(&events, layout, floor.as_ref(), Utc::now().timestamp()),
        };
        change.entries.extend(match old_of_keys.len() + new.spilled.count {
            count if new.spilled.count > new.spilled.most_at_once => {
                index.of_keys.add_in_groups(index.next, (of_keys, count), new.spilled.most_at_once, needed, layout)?
            }
            _ => index.of_keys.add(index.next, &needed(of_keys.collect::<Result<_>>()?)?, layout)?,
        });
        change.entries.extend(index.of_table.add(index.next, &of_table, layout)?);
        index.next += u64::from(!change.entries.is_empty());
        for (name, latest) in &new.added {
            index.added.insert(name.clone(), encode_position(latest, &layout.order)?);
        }
        if index != self.stored {
            change.entries.insert(INDEX_KEY.to_owned(), encode(&index)?);
        }
        Ok((change, index.len()))
    }
}
