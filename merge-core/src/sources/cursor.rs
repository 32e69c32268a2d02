//! Reads on from last time by a column that grows, without losing or doubling a row.
//!
//! A table remembers a floor, and a hash of each row that it has had from there upwards or without a value. The next
//! reading asks for all of those again, and leaves out the ones that it knows. So the floor only has to be low enough.

use std::collections::HashMap;
use std::hash::Hasher;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringArray};
use arrow::compute::{cast, filter};
use arrow::datatypes::{DataType, Schema, TimeUnit, TimestampMicrosecondType};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::seam::{Checkpoint, Reached};
use super::wanted::{Wanted, find};
use crate::contract::{Error, Result};
use crate::record::encode;

const MICROSECONDS_IN_DAY: f64 = 86_400e6;
/// The overlap, for values that are made before they are committed: an hour, or so many numbers.
const USUAL_TIME_LAG: f64 = 3600e6;
const USUAL_NUMBER_LAG: f64 = 10_000.0;
/// How many rows are remembered. A write that bears repeats forgets the rest, and another is refused.
const MOST_ROWS_TO_SPARE: usize = 100_000;
const MOST_ROWS: usize = 10_000_000;

const START_AGAIN: &str = "read everything again with --truncate";

/// What a cursor's values are. Both are compared as doubles, whose rounding only widens the overlap.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Scale {
    /// Microseconds since 1970.
    Time,
    Number,
}

/// What a table stores.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    column: String,
    scale: Option<Scale>,
    /// As text, which comes back to the last digit.
    floor: Option<String>,
    /// The columns that the hashes cover, each with its type.
    hashed: Vec<[String; 2]>,
    /// Eight bytes for each row, in base 64.
    seen: String,
    note: serde_json::Value,
}

/// A literal below which no row is needed, apart from those without a value.
#[derive(Debug, Clone, PartialEq)]
pub enum Floor {
    /// The digits of UTC, or of a time without a zone, as in `2026-01-31 10:00:00`.
    Time(String),
    /// A whole number.
    Number(String),
}

/// A cursor during one reading.
#[derive(derive_more::Debug)]
#[debug("Cursor({})", state.column)]
pub struct Cursor {
    /// The new state, apart from its floor and its rows.
    state: State,
    position: usize,
    is_text: bool,
    old_floor: Option<f64>,
    /// How often the table has had each row, and the positions of the columns that those hashes cover.
    known: HashMap<u64, u32>,
    known_columns: Vec<usize>,
    lag: Option<String>,
    /// Where the source knows its open transactions: the highest value that is older than all of them.
    ceiling: Option<f64>,
    now: f64,
    highest: Option<f64>,
    /// The rows that may be above the new floor. NaN stands for no value.
    seen: Vec<(f64, u64)>,
    prune_at: usize,
    bears_repeats: bool,
}

impl Cursor {
    /// The cursor of a reading with the columns of `schema`, if one is wanted.
    ///
    /// # Errors
    /// The column is missing or cannot grow, or the source has changed so that rows would be doubled.
    pub fn new(wanted: &Wanted, schema: &Schema, checkpoint: Option<&Checkpoint>) -> Result<Option<Self>> {
        let Some(name) = &wanted.cursor else { return Ok(None) };
        let position = find(name, &schema.fields().iter().map(|field| field.name().as_str()).collect::<Vec<_>>())?;
        let (field, bears_repeats) = (schema.field(position), wanted.write.bears_repeats());
        let scale = match field.data_type() {
            DataType::Date32 | DataType::Timestamp(..) => Some(Scale::Time),
            number if number.is_numeric() => Some(Scale::Number),
            DataType::Utf8 => None,
            _ => {
                return Err(Error::usage(format!("the cursor `{name}` is no number or time"), "choose another column"));
            }
        };
        let damaged = || Error::destination("the table's cursor cannot be read", START_AGAIN);
        let old = checkpoint.map(|own| serde_json::from_str::<State>(&own.state)).transpose().map_err(|_| damaged())?;
        let hashed: Vec<[String; 2]> =
            schema.fields().iter().map(|field| [field.name().clone(), field.data_type().to_string()]).collect();
        let is_same_cursor =
            |old: &State| old.column == *field.name() && scale.is_none_or(|own| old.scale == Some(own));
        let mut old = match old {
            Some(old) if is_same_cursor(&old) => old,
            Some(old) if !bears_repeats && (old.floor.is_some() || !old.seen.is_empty()) => {
                let cause = format!("the table has followed `{}`, which was another cursor", old.column);
                return Err(Error::schema(cause, START_AGAIN));
            }
            _ => State::default(),
        };
        let find_column = |column: &[String; 2]| hashed.iter().position(|own| own == column);
        if let Some([gone, _]) = old.hashed.iter().find(|column| find_column(column).is_none()) {
            if !bears_repeats && !old.seen.is_empty() {
                let cause = format!(
                    "the source has dropped or retyped `{gone}`, so the last rows cannot be told from new ones"
                );
                return Err(Error::schema(
                    cause,
                    format!("run it once with --mode insert-missing and a key, or {START_AGAIN}"),
                ));
            }
            old.seen.clear();
        }
        let mut known = HashMap::new();
        for hash in BASE64_STANDARD.decode(&old.seen).map_err(|_| damaged())?.as_chunks().0 {
            *known.entry(u64::from_le_bytes(*hash)).or_default() += 1;
        }
        let cursor = Self {
            position,
            is_text: scale.is_none(),
            old_floor: old.floor.and_then(|floor| floor.parse().ok()),
            known,
            known_columns: old.hashed.iter().filter_map(find_column).collect(),
            lag: wanted.cursor_lag.clone(),
            ceiling: None,
            now: Utc::now().timestamp_micros() as f64,
            highest: None,
            seen: Vec::new(),
            prune_at: 2 * MOST_ROWS_TO_SPARE,
            bears_repeats,
            state: State {
                column: field.name().clone(),
                scale: scale.or(old.scale),
                hashed,
                note: old.note,
                ..State::default()
            },
        };
        cursor.lag().map(|_| Some(cursor))
    }

    /// The position of its column.
    pub fn position(&self) -> usize {
        self.position
    }

    /// Where the reading may start. `None` means that all rows are needed.
    pub fn floor(&self) -> Option<Floor> {
        let floor = self.old_floor?;
        Some(match self.state.scale? {
            Scale::Time => Floor::Time(DateTime::from_timestamp_micros(floor as i64)?.format("%F %T").to_string()),
            Scale::Number => Floor::Number(format!("{:.0}", floor.next_down().floor())),
        })
    }

    /// What the source keeps with the cursor.
    pub fn note(&mut self) -> &mut serde_json::Value {
        &mut self.state.note
    }

    /// Says that this value was there before any transaction began which the reading misses. The overlap then counts from
    /// it. Without a value, the floor stays where it is.
    ///
    /// # Errors
    /// Arrow fails.
    pub fn hold_below(&mut self, value: Option<&str>) -> Result<()> {
        let value = self.values_of(&StringArray::from(vec![value]))?[0];
        // The source cannot tell which texts are dated ahead.
        let latest = if self.is_text && self.state.scale == Some(Scale::Time) { self.now } else { f64::MAX };
        self.ceiling = Some(if value.is_nan() { f64::NEG_INFINITY } else { value.min(latest) });
        Ok(())
    }

    /// The rows of these columns of text that the table has not had.
    pub(super) fn sift(&mut self, texts: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
        let values = self.values_of(texts[self.position].as_string())?;
        // A row that is dated ahead must not hide those that come until then.
        let is_time = self.state.scale == Some(Scale::Time);
        let ceiling = self.ceiling.unwrap_or(if is_time { self.now } else { f64::MAX });
        self.highest = values.iter().copied().filter(|value| *value <= ceiling).chain(self.highest).reduce(f64::max);
        let (floor, all) = (self.new_floor()?, Vec::from_iter(0..texts.len()));
        let mut is_new = Vec::with_capacity(values.len());
        for (row, &value) in values.iter().enumerate() {
            if !is_below(value, floor) {
                self.seen.push((value, hash_row(&texts, &all, row)));
            }
            is_new.push(!is_below(value, self.old_floor) && !self.take_known(&texts, row));
        }
        if self.seen.len() >= self.prune_at {
            self.prune()?;
            self.prune_at = self.prune_at.max(self.seen.len() * 3 / 2);
        }
        let is_new = BooleanArray::from(is_new);
        Ok(texts.iter().map(|texts| filter(texts, &is_new)).collect::<Result<_, _>>()?)
    }

    /// The checkpoint after all rows have been sifted.
    pub(super) fn reached(&mut self) -> Result<Reached> {
        self.prune()?;
        let hashes: Vec<u8> = self.seen.iter().flat_map(|(_, hash)| hash.to_le_bytes()).collect();
        let floor = self.new_floor()?;
        (self.state.floor, self.state.seen) = (floor.map(|floor| floor.to_string()), BASE64_STANDARD.encode(hashes));
        let from = match (floor, self.state.scale) {
            (None, _) => "its start".to_owned(),
            (Some(time), Some(Scale::Time)) => {
                DateTime::from_timestamp_micros(time as i64).unwrap_or_default().naive_utc().to_string()
            }
            (Some(number), _) => number.to_string(),
        };
        Ok(Reached { state: encode(&self.state)?, place: format!("{} from {from}", self.state.column) })
    }

    fn take_known(&mut self, texts: &[ArrayRef], row: usize) -> bool {
        if self.known.is_empty() {
            return false;
        }
        let count = self.known.get_mut(&hash_row(texts, &self.known_columns, row));
        count.filter(|count| **count > 0).map(|count| *count -= 1).is_some()
    }

    fn prune(&mut self) -> Result<()> {
        let floor = self.new_floor()?;
        self.seen.retain(|(value, _)| !is_below(*value, floor));
        if self.bears_repeats {
            self.seen.truncate(MOST_ROWS_TO_SPARE);
        } else if self.seen.len() > MOST_ROWS {
            return Err(Error::input(
                format!(
                    "over {MOST_ROWS} rows have no cursor or one within the overlap, which is too many to remember"
                ),
                "write by a key with --mode insert-missing, choose a finer cursor, or shorten --cursor-lag",
            ));
        }
        Ok(())
    }

    /// It never falls, since the rows below it are forgotten.
    fn new_floor(&self) -> Result<Option<f64>> {
        let lag = self.lag()?;
        let lowered = self.highest.map(|highest| match self.state.scale {
            // Dates need the whole of the day before.
            Some(Scale::Time) if highest % MICROSECONDS_IN_DAY == 0.0 => {
                ((highest - lag) / MICROSECONDS_IN_DAY).floor() * MICROSECONDS_IN_DAY
            }
            _ => highest - lag,
        });
        Ok(lowered.into_iter().chain(self.old_floor).reduce(f64::max))
    }

    fn lag(&self) -> Result<f64> {
        let wrong = |example: &str| {
            let cause = format!("--cursor-lag does not fit the cursor `{}`", self.state.column);
            Error::usage(cause, format!("give one such as {example}"))
        };
        match (&self.lag, self.state.scale) {
            (_, None) => Ok(0.0),
            (None, Some(Scale::Time)) => Ok(USUAL_TIME_LAG),
            (None, Some(Scale::Number)) => Ok(USUAL_NUMBER_LAG),
            (Some(lag), Some(Scale::Time)) => {
                humantime::parse_duration(lag).map(|lag| lag.as_micros() as f64).map_err(|_| wrong("0s, 10m or 2d"))
            }
            (Some(lag), Some(Scale::Number)) => {
                lag.parse::<u64>().map(|lag| lag as f64).map_err(|_| wrong("0 or 1000"))
            }
        }
    }

    /// Each text on the cursor's scale, which a column of text takes from its first values. Any other value is NaN.
    fn values_of(&mut self, texts: &StringArray) -> Result<Vec<f64>> {
        if self.state.scale != Some(Scale::Number) {
            let times = cast(texts, &DataType::Timestamp(TimeUnit::Microsecond, None))?;
            if self.state.scale.is_some() || times.null_count() < times.len() {
                self.state.scale = Some(Scale::Time);
                let times = times.as_primitive::<TimestampMicrosecondType>().iter();
                return Ok(times.map(|time| time.map_or(f64::NAN, |time| time as f64)).collect());
            }
        }
        let number = |text: Option<&str>| text?.parse().ok().filter(|number: &f64| number.is_finite());
        let numbers: Vec<f64> = texts.iter().map(|text| number(text).unwrap_or(f64::NAN)).collect();
        if numbers.iter().any(|number| !number.is_nan()) {
            self.state.scale = Some(Scale::Number);
        } else if self.state.scale.is_none() && texts.null_count() < texts.len() {
            let cause = format!("the cursor `{}` holds neither numbers nor ISO times", self.state.column);
            return Err(Error::input(cause, "choose another column, or convert it in a --query"));
        }
        Ok(numbers)
    }
}

fn is_below(value: f64, floor: Option<f64>) -> bool {
    floor.is_some_and(|floor| value < floor)
}

/// Tables store it, so it must stay the same.
fn hash_row(texts: &[ArrayRef], columns: &[usize], row: usize) -> u64 {
    let mut hasher = XxHash64::with_seed(0);
    for texts in columns.iter().map(|&column| texts[column].as_string::<i32>()) {
        let text = texts.is_valid(row).then(|| texts.value(row));
        hasher.write(&text.map_or(u64::MAX, |text| text.len() as u64).to_le_bytes());
        hasher.write(text.unwrap_or_default().as_bytes());
    }
    hasher.finish()
}
