//! The batches of a table in the order in which they count, which earlier repairs may have changed.

use chrono::Utc;

use crate::contract::{Destination, Error, ErrorKind, Result, no_record};
use crate::record::{PastWrite, Profile, Recalled, Step, TableKind, Trait, WriteEntry, read_writes};
use crate::spec::Write;

/// One write of the history.
pub(super) struct Link {
    /// The key of its entry.
    pub(super) key: String,
    pub(super) write: PastWrite,
    pub(super) step: Option<Step>,
}

/// A batch at its place.
#[derive(Clone, Copy)]
struct Place {
    /// Its write, and the write before which the table was as this place needs it, once all since then is played again.
    link: usize,
    base: Option<usize>,
    is_undone: bool,
}

/// What a repair works with.
pub(in crate::write) struct Chain {
    /// All writes, in the order of their commits. The repair starts from the table before the one at `base`.
    pub(super) links: Vec<Link>,
    pub(super) base: usize,
    /// The writes since then whose batches count, in their order.
    pub(super) batches: Vec<usize>,
    /// Those of them that go, and how many of them come before the new batch.
    pub(super) removed: Vec<usize>,
    pub(super) position: usize,
    /// The write whose place the new batch takes, or that it comes before.
    pub(super) anchor: usize,
    /// The highest number of the id that still counts without the new batch, or -1.
    pub(super) highest_standing: i64,
}

impl Link {
    fn is_of(&self, id: &str) -> bool {
        self.write.batch_id.as_ref().is_some_and(|own| own.strip_suffix(" (mended)").unwrap_or(own) == id)
    }

    fn number(&self) -> u64 {
        self.write.batch_number.unwrap_or(0)
    }

    /// What a message calls it.
    pub(super) fn show(&self) -> String {
        let time = self.write.time.format("%Y-%m-%d %H:%M:%S UTC");
        match &self.write.batch_id {
            Some(id) => format!("the batch `{id}` of {time}"),
            None => format!("the {} of {time}", self.write.operation()),
        }
    }

    /// Its step, unless that has expired.
    pub(super) fn kept(&self) -> Option<&Step> {
        self.step.as_ref().filter(|step| step.until > Utc::now().timestamp())
    }

    /// Its write, to play it again in a table of this name.
    pub(super) fn options(&self, table: &str) -> Result<Option<Write>> {
        self.step
            .as_ref()
            .and_then(|step| step.options.as_ref())
            .map(|options| Write::of_stored(options, table))
            .transpose()
    }
}

fn places(links: &[Link]) -> Vec<Place> {
    let mut places: Vec<Place> = Vec::new();
    for (link, Link { step, .. }) in links.iter().enumerate() {
        let Some((step, anchor)) = step.as_ref().and_then(|step| Some((step, step.place.as_ref()?))) else {
            places.push(Place { link, base: Some(link), is_undone: false });
            continue;
        };
        let is_removed = |place: &Place| step.removes.contains(&links[place.link].key);
        let position = places.iter().position(|place| links[place.link].key == *anchor);
        let first = places.iter().position(is_removed).into_iter().chain(position).min();
        // If the anchor has left the history, nothing before this write can be repaired any more.
        let base = position.and(first).and_then(|first| places[first].base);
        for place in places.iter_mut().skip(first.filter(|_| base.is_some()).unwrap_or(0)) {
            (place.base, place.is_undone) = (base, place.is_undone || is_removed(place));
        }
        if step.options.is_some() {
            places.insert(position.unwrap_or(0), Place { link, base, is_undone: false });
        }
    }
    places
}

impl Chain {
    /// Finds the batch of the write's id, and the place for the write's own batch unless it only `undoes`.
    pub(super) async fn read(destination: &dyn Destination, write: &Write, undoes: bool) -> Result<Self> {
        let writes = read_writes(destination, &write.table).await?;
        let links: Vec<Link> =
            writes.into_iter().map(|(key, WriteEntry { write, step })| Link { key, write, step }).collect();
        let (places, id, number) =
            (places(&links), write.batch_id.as_deref().unwrap_or_default(), write.batch_number.unwrap_or(0));
        let is_own = |place: &Place| links[place.link].is_of(id) && links[place.link].number() == number;
        let first_of = |is_it: &dyn Fn(&Place) -> bool| {
            let standing = places.iter().position(|place| is_it(place) && !place.is_undone);
            // Of the undone ones, the one that came last has the place that the batch had.
            let undone =
                || (0..places.len()).filter(|&place| is_it(&places[place])).max_by_key(|&place| places[place].link);
            standing.or_else(|| undone().filter(|_| !undoes))
        };
        let anchor = match write.before.as_deref() {
            Some(later) => first_of(&|place| {
                links[place.link].is_of(later) && (later != id || links[place.link].number() > number)
            }),
            None => first_of(&is_own),
        };
        let anchor = anchor.ok_or_else(|| no_such_batch(write, undoes, places.iter().any(is_own)))?;
        let first = places.iter().position(|place| is_own(place) && !place.is_undone).unwrap_or(anchor).min(anchor);
        let base = places[first].base.ok_or_else(|| {
            let cause = format!("the history no longer has all that came before {}", links[places[first].link].show());
            Error::input(cause, "correct the rows with an ordinary write")
        })?;
        if let Some(task) = links[base..].iter().find(|link| link.write.task.is_some()) {
            let cause = format!("no repair reaches back past {}", task.show());
            return Err(Error::input(cause, "correct the rows with an ordinary write"));
        }
        let start = places.iter().position(|place| place.base == Some(base)).unwrap_or(first);
        let standing = |places: &[Place]| places.iter().filter(|place| !place.is_undone).copied().collect::<Vec<_>>();
        let removed: Vec<usize> =
            standing(&places).iter().filter(|place| is_own(place)).map(|place| place.link).collect();
        if let Some(&stream) =
            removed.iter().find(|&&link| links[link].step.as_ref().is_some_and(|step| step.is(Trait::IsStream)))
        {
            let cause = format!("{} is part of a stream, which would not send it again", links[stream].show());
            return Err(Error::usage(cause, "correct the rows with an ordinary write"));
        }
        let others = standing(&places).into_iter().filter(|place| links[place.link].is_of(id) && !is_own(place));
        Ok(Self {
            batches: standing(&places[start..]).iter().map(|place| place.link).collect(),
            position: standing(&places[start..anchor]).len(),
            anchor: places[anchor].link,
            highest_standing: others.map(|place| links[place.link].number().cast_signed()).max().unwrap_or(-1),
            removed,
            base,
            links,
        })
    }

    /// The chain of a redo or an undo. The table then no longer knows how the batches that go were read.
    pub(in crate::write) async fn of_repair(
        destination: &dyn Destination,
        write: &Write,
        recalled: &mut Recalled,
        undoes: bool,
    ) -> Result<Self> {
        if recalled.answer.is_none() {
            return Err(no_record());
        }
        if recalled.table.is_none() {
            return Err(Error::new(ErrorKind::NotFound, "there is no such table to repair")
                .with_remedy("check the URL and the table's name"));
        }
        let chain = Self::read(destination, write, undoes).await?;
        chain.profile_before().into_iter().for_each(|before| recalled.profile.unsettle(before));
        Ok(chain)
    }

    /// The table's profile before the batches that go, if they have changed it.
    fn profile_before(&self) -> Option<&Profile> {
        self.removed.iter().find_map(|&link| self.links[link].step.as_ref()?.profile_before.as_ref())
    }

    /// The kind that the table goes back to after an undo, if no later batch has relied on its present one. Its rows
    /// keep their numbers, and a history stays one.
    pub(super) fn kind_before(&self, now: &TableKind) -> Option<TableKind> {
        let is_last = self.batches[self.position..].iter().all(|link| self.removed.contains(link));
        let before = self.profile_before().filter(|_| is_last && now.history.is_none())?;
        Some(TableKind { identity: now.identity.clone(), ..before.kind.clone() })
    }

    /// The steps of the batches that count.
    pub(super) fn steps(&self) -> impl DoubleEndedIterator<Item = (&Link, &Step)> {
        self.batches.iter().filter_map(|&link| Some((&self.links[link], self.links[link].step.as_ref()?)))
    }
}

fn no_such_batch(write: &Write, undoes: bool, is_known: bool) -> Error {
    let id = write.batch_id.as_deref().unwrap_or_default();
    let number = write.batch_number.map(|number| format!(" with the number {number}")).unwrap_or_default();
    let (cause, remedy) = match &write.before {
        Some(later) => {
            (format!("the table's history has no later batch `{later}`"), "`mergesink history` lists its batches")
        }
        None if is_known => (
            format!("the batch `{id}`{number} has been undone already"),
            "load it again, with --redo to put it in its place",
        ),
        None if undoes => (
            format!("the table's history has no batch `{id}`{number}"),
            "`mergesink history` lists its batches, with their numbers",
        ),
        None => (
            format!("the table's history has no batch `{id}`{number} to replace"),
            "leave --redo out, or put the batch in before a later one with --before",
        ),
    };
    Error::new(ErrorKind::NotFound, cause).with_remedy(remedy)
}

/// The write that takes a batch back. It has no rows, and the key and the special columns of the table's last batch.
pub(crate) async fn undoing_write(destination: &dyn Destination, asked: Write) -> Result<Write> {
    let chain = Chain::read(destination, &asked, true).await?;
    let last = chain.steps().rfind(|(_, step)| !step.key.is_empty());
    let own = last.map(|(link, _)| link.options(&asked.table)).transpose()?.flatten();
    let own = own.map_or_else(|| Write::append(&asked.table), Write::without_events);
    Ok(Write { batch_id: asked.batch_id, batch_number: asked.batch_number, dry_run: asked.dry_run, redo: true, ..own })
}
