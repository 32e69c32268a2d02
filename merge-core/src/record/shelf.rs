//! Remembered events in a record, as segments that are never changed.
//!
//! Each write adds a segment, and now and then joins the last few into it. A segment is divided into pages by the hash
//! of the key, so a write reads only the pages of its own keys.

use std::collections::BTreeSet;
use std::ops::Range;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::digest::key_hashes;
use super::keys::page_key;
use super::pages::{decode_page, decode_position, encode_page, encode_position};
use crate::bind::Position;
use crate::contract::{Column, Entries, Result};
use crate::input::Piles;
use crate::past::{PastEvents, PastLayout};

const PAGE_EVENTS: usize = 512;
/// Segments are joined from this many on, if the first is no larger than the others together.
const FEWEST_TO_JOIN: usize = 4;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Shelf<const LETTER: u8> {
    /// The oldest first.
    segments: Vec<Segment>,
    /// The latest place of any event, as a page.
    latest: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Segment {
    number: u64,
    pages: u64,
    events: u64,
    /// The types of the key when it was hashed. Under others, any page may have any key.
    key_types: BTreeSet<String>,
}

fn key_types(layout: &PastLayout) -> BTreeSet<String> {
    layout.key.iter().map(|column| format!("{} {}", column.name(), column.data_type())).collect()
}

pub(super) fn key_names(layout: &PastLayout) -> Vec<String> {
    layout.key.iter().map(Column::name).map(str::to_owned).collect()
}

/// The events of the pages whose keys are within the range, in their order. It blocks.
pub(super) fn events_in(pages: &Entries, range: Range<String>, layout: &PastLayout) -> Result<PastEvents> {
    let pages: Vec<&String> = pages.range(range).map(|(_, page)| page).collect();
    let events = pages.into_par_iter().map(|page| PastEvents::of_rows(decode_page(page)?));
    PastEvents::join(&events.collect::<Result<Vec<_>>>()?, layout)
}

impl<const LETTER: u8> Shelf<LETTER> {
    pub(super) fn len(&self) -> u64 {
        self.segments.iter().map(|segment| segment.events).sum()
    }

    pub(super) fn latest(&self, layout: &PastLayout) -> Result<Option<Position>> {
        self.latest.as_deref().map(|page| decode_position(page, &layout.order)).transpose()
    }

    /// The position of the first segment that the next one takes in. Those have no more than the `most` events.
    pub(super) fn first_to_join(&self, most: usize) -> usize {
        let is_due = |&first: &usize| {
            let later: u64 = self.segments[first + 1..].iter().map(|segment| segment.events).sum();
            let own = self.segments[first].events;
            self.segments.len() - first >= FEWEST_TO_JOIN && own <= later && own + later <= most as u64
        };
        (0..self.segments.len()).find(is_due).unwrap_or(self.segments.len())
    }

    /// The keys of all pages, from the segment at this position on.
    pub(super) fn range_from(&self, first: usize) -> Range<String> {
        let end = self.segments.last().map_or(0, |last| last.number + 1);
        page_key(LETTER, self.segments.get(first).map_or(end, |segment| segment.number), 0)..page_key(LETTER, end, 0)
    }

    /// The pages that may have the keys of these `hashes`, or else all, among the `segments` at these positions.
    pub(super) fn pages(&self, segments: Range<usize>, hashes: Option<&[u64]>, layout: &PastLayout) -> Vec<String> {
        let (types, mut keys) = (key_types(layout), Vec::new());
        for segment in self.segments.iter().take(segments.end).skip(segments.start) {
            let mut is_wanted = vec![hashes.is_none() || segment.key_types != types; segment.pages as usize];
            hashes.unwrap_or_default().iter().for_each(|hash| is_wanted[(hash % segment.pages) as usize] = true);
            let pages = (0..segment.pages).filter(|&page| is_wanted[page as usize]);
            keys.extend(pages.map(|page| page_key(LETTER, segment.number, page)));
        }
        keys
    }

    /// Takes the segments away from this position on. Returns the range of their pages, if there are any.
    pub(super) fn cut(&mut self, first: usize) -> Option<Range<String>> {
        let range = self.range_from(first);
        self.segments.truncate(first);
        self.latest.take_if(|_| first == 0);
        (!range.is_empty()).then_some(range)
    }

    /// Adds a segment with this number. Returns its pages. It blocks.
    pub(super) fn add(&mut self, number: u64, events: &PastEvents, layout: &PastLayout) -> Result<Entries> {
        self.add_segment(number, events.len().div_ceil(PAGE_EVENTS) as u64, [Ok(events.clone())], layout)
    }

    /// The same for the `count` events of some `pieces`, of which only about the `most` are in memory at once. They are
    /// divided by their pages, and `needed` makes the events to keep of each group's pieces.
    pub(super) fn add_in_groups(
        &mut self,
        number: u64,
        (pieces, count): (impl Iterator<Item = Result<PastEvents>>, usize),
        most: usize,
        needed: impl Fn(Vec<PastEvents>) -> Result<PastEvents>,
        layout: &PastLayout,
    ) -> Result<Entries> {
        let (pages, groups) = (count.div_ceil(PAGE_EVENTS) as u64, count.div_ceil(most));
        let mut piles = Piles::new(groups);
        for events in pieces {
            let (events, mut picks) = (PastEvents::join(&[events?], layout)?, vec![Vec::new(); groups]);
            for (event, hash) in (0..).zip(key_hashes(&key_names(layout), &events.key(layout))?) {
                picks[(hash % pages) as usize % groups].push(event);
            }
            piles.add(&picks, |picks| Ok(events.take(picks.to_vec())?.rows().clone()))?;
        }
        let group = |group| needed(piles.batches(group).map(|rows| PastEvents::of_rows(rows?)).collect::<Result<_>>()?);
        self.add_segment(number, pages, (0..groups).map(group), layout)
    }

    /// Adds a segment of so many `pages`, unless it has no event. No two of the `groups` have events of one page.
    fn add_segment(
        &mut self,
        number: u64,
        pages: u64,
        groups: impl IntoIterator<Item = Result<PastEvents>>,
        layout: &PastLayout,
    ) -> Result<Entries> {
        let (mut segment, mut entries) =
            (Segment { number, pages, events: 0, key_types: key_types(layout) }, Entries::new());
        for events in groups {
            let events = events?;
            let Some([_, latest]) = layout.order.extremes(&events.places(layout), |_| true)? else { continue };
            if self.latest(layout)?.is_none_or(|known| known < latest) {
                self.latest = Some(encode_position(&latest, &layout.order)?);
            }
            let mut by_page = vec![Vec::new(); pages as usize];
            for (event, hash) in (0..).zip(key_hashes(&key_names(layout), &events.key(layout))?) {
                by_page[(hash % pages) as usize].push(event);
            }
            let filled = by_page.into_par_iter().enumerate().filter(|(_, own)| !own.is_empty());
            let encoded = filled
                .map(|(page, own)| Ok((page_key(LETTER, number, page as u64), encode_page(events.take(own)?.rows())?)));
            entries.extend(encoded.collect::<Result<Vec<_>>>()?);
            segment.events += events.len() as u64;
        }
        self.segments.extend(Some(segment).filter(|segment| segment.events > 0));
        Ok(entries)
    }
}
