//! Takes over a history that another tool or a person has made, with its names and its spellings.

use std::collections::BTreeSet;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, Schema, TimeUnit};
use chrono::Utc;
use futures::TryStreamExt;

use super::end_gap::{ClosedVersions, DAY};
use crate::bind::{Binding, FLAGLESS_HISTORIES};
use crate::cast::{cast_exactly, is_whole};
use crate::contract::{Column, Destination, Error, Name, Result, Table, positions};
use crate::destinations::blocking;
use crate::spec::Write;

/// The columns that dbt gives each version of a snapshot.
pub(crate) const DBT_ID: &str = "dbt_scd_id";
pub(super) const DBT_TIME: &str = "dbt_updated_at";
pub(super) const DBT_IS_DELETED: &str = "dbt_is_deleted";

/// The usual names of the flag, without their underscores.
const FLAG_NAMES: [&str; 6] =
    ["iscurrent", "currentflag", "iscurrentflag", "currentind", "currentindicator", "current"];
/// The usual words for a current version and for a closed one.
const FLAG_WORDS: [[&str; 2]; 8] = [
    ["y", "n"],
    ["yes", "no"],
    ["true", "false"],
    ["t", "f"],
    ["1", "0"],
    ["current", "expired"],
    ["active", "inactive"],
    ["open", "closed"],
];
/// The first second of the year 2099. Ends from then on stand for never.
const NEVER_SECONDS: i64 = 4_070_908_800;

/// Whether a column that the batch lacks belongs to one version, so that the next does not inherit it.
pub(super) fn is_per_version(column: &Column, binding: &Binding) -> bool {
    let is_excluded = |name: &String| matches!(Name::parse(name).find(&[column.name()]), Ok(Some(_)));
    column.is_numbered()
        || [DBT_ID, DBT_TIME].iter().any(|name| name.eq_ignore_ascii_case(column.name()))
        || binding.write.exclude.iter().any(is_excluded)
}

/// Whether each end is one of the values that people write for never, such as 9999-12-31.
pub(super) fn are_never(ends: &ArrayRef) -> Result<Vec<bool>> {
    let (numbers, is_never): (_, fn(i64) -> bool) = match ends.data_type() {
        DataType::Date32 | DataType::Timestamp(..) => (seconds(ends)?, |seconds| seconds >= NEVER_SECONDS),
        whole if is_whole(whole) => (cast(ends, &DataType::Int64)?, |number| [99_991_231, i64::MAX].contains(&number)),
        _ => return Ok(vec![false; ends.len()]),
    };
    Ok(numbers.as_primitive::<Int64Type>().iter().map(|number| number.is_some_and(is_never)).collect())
}

fn seconds(times: &ArrayRef) -> Result<ArrayRef> {
    let zone = if let DataType::Timestamp(_, zone) = times.data_type() { zone.clone() } else { None };
    Ok(cast(&cast(times, &DataType::Timestamp(TimeUnit::Second, zone))?, &DataType::Int64)?)
}

/// Whether each flag says that its version is current. `own` are the table's words, if they are known.
pub(super) fn read_flags(flags: &ArrayRef, own: Option<[&str; 2]>) -> Result<Vec<Option<bool>>> {
    let Some(texts) = flags.as_string_opt::<i32>() else {
        return Ok(cast_exactly(flags, &DataType::Boolean)?.as_boolean().iter().collect());
    };
    let read = |text: &str| {
        let meaning = |words: &[&str; 2]| words.iter().position(|word| word.eq_ignore_ascii_case(text.trim()));
        own.iter().chain(&FLAG_WORDS).find_map(meaning).map(|position| position == 0).ok_or_else(|| {
            let cause = format!("a version has the flag {text:?}, which may mean current or closed");
            Error::schema(cause, "give the two values with --current-flags, the current one first")
        })
    };
    texts.iter().map(|text| text.filter(|text| !text.trim().is_empty()).map(read).transpose()).collect()
}

/// The type-2 write with the names and the spellings that its table shows, where it gives none. It reads the whole
/// table, unless that is known as a history already.
pub(crate) async fn adopt(
    mut write: Write,
    table: &Table,
    is_known: bool,
    input: &Schema,
    destination: &dyn Destination,
) -> Result<Write> {
    let names = table.names();
    let find = |name: &str| Ok::<_, Error>(Name::parse(name).find(&names)?.map(|position| &table.columns[position]));
    let lacks = |name: &str| positions(input, [&name.to_owned()]).is_empty();
    // dbt may end a key with an open version that says so. A row that returns then differs from that.
    if find(DBT_IS_DELETED)?.is_some() && lacks(DBT_IS_DELETED) && !input.fields().is_empty() {
        write.set.entry(DBT_IS_DELETED.to_owned()).or_insert_with(|| "False".to_owned());
    }
    if is_known {
        return Ok(write);
    }
    for [from, to] in FLAGLESS_HISTORIES {
        let is_unnamed = write.valid_from.is_none() && write.valid_to.is_none() && find("valid_from")?.is_none();
        if is_unnamed && find(from)?.is_some() && find(to)?.is_some() && lacks(from) {
            (write.valid_from, write.valid_to) = (Some(from.to_owned()), Some(to.to_owned()));
        }
    }
    let Some([from, to, flag]) = write.validity_names() else { return Ok(write) };
    let (from, Some(to), mut flag) = (find(from)?, find(to)?, find(flag)?) else { return Ok(write) };
    let has_our_flag = flag.is_some_and(|flag| !flag.data_type().is_string());
    // dbt and AUTO CDC leave no gap between versions.
    let may_have_gap =
        write.end_gap.is_none() && FLAGLESS_HISTORIES.iter().all(|[_, own]| !own.eq_ignore_ascii_case(to.name()));
    let span: Option<Vec<&Column>> = write.key.iter().map(|name| find(name).ok()?).chain([from, Some(to)]).collect();
    let span = span.filter(|_| may_have_gap && !write.key.is_empty());
    if flag.is_none() && write.is_current.is_none() {
        let is_flag = |name: &str| FLAG_NAMES.contains(&name.replace('_', "").to_lowercase().as_str()) && lacks(name);
        flag = table.columns.iter().find(|column| is_flag(column.name()));
        write.is_current = flag.map(|column| column.name().to_owned());
    }

    let span: Option<Vec<String>> = span.map(|columns| columns.iter().map(|column| column.name().to_owned()).collect());
    let marks = [to].into_iter().chain(flag).map(|column| column.name().to_owned());
    let wanted = Vec::from_iter(marks.chain(span.iter().flatten().cloned()).collect::<BTreeSet<_>>());
    let (mut rows, mut seen) =
        (destination.scan_columns(&write.table, &wanted).await?, Seen { span, ..Seen::default() });
    while let Some(rows) = rows.try_next().await? {
        let (to, flag) = (to.name().to_owned(), flag.map(|column| column.name().to_owned()));
        let own = write.current_flags.clone();
        seen = blocking(move || seen.add(&rows, &to, flag.as_deref(), &own).map(|()| seen)).await?;
    }
    if let Some(gap) = seen.closed.usual_gap(destination, &write.table).await? {
        if gap == DAY && has_our_flag && (seen.has_null_end || write.open_end.is_some()) {
            return Err(Error::schema(
                "the table's versions end a day before the next ones start: either an end is a version's last day, or their keys were gone for that day",
                "give --end-gap 1d if it is the last day, or else --end-gap 0",
            ).in_column(to.name()));
        }
        write.end_gap = Some(if gap == DAY { "1d".to_owned() } else { humantime::format_duration(gap).to_string() });
    }
    if write.open_end.is_none() && !seen.has_null_end {
        write.open_end = seen.never.or(if seen.current_ends.len() == 1 { seen.current_ends.pop_first() } else { None });
    }
    if let (true, Some(flag)) = (write.current_flags.is_empty(), flag.filter(|flag| flag.data_type().is_string())) {
        write.current_flags = both_words(seen.words, flag.max_length());
    }
    Ok(write)
}

/// How the stored versions spell their ends and their flags.
#[derive(Default)]
struct Seen {
    has_null_end: bool,
    never: Option<String>,
    /// Up to two ends, not in the past, of versions that are flagged as current.
    current_ends: BTreeSet<String>,
    /// The flag of a current version, and that of a closed one.
    words: [Option<String>; 2],
    /// The key's columns, the start and the end, if the `closed` versions are to be sampled.
    span: Option<Vec<String>>,
    closed: ClosedVersions,
}

impl Seen {
    fn add(&mut self, rows: &RecordBatch, to: &str, flag: Option<&str>, own: &[String]) -> Result<()> {
        let (ends, flags) =
            (rows.column(rows.schema_ref().index_of(to)?), flag.and_then(|name| rows.column_by_name(name)));
        let own = if let [yes, no] = own { Some([yes.as_str(), no]) } else { None };
        let are_current = flags.map_or(Ok(vec![None; ends.len()]), |flags| {
            read_flags(flags, own).map_err(|error| error.in_column(flag.unwrap_or_default()))
        })?;
        let text = |row: usize| {
            Ok::<_, Error>(cast_exactly(&ends.slice(row, 1), &DataType::Utf8)?.as_string::<i32>().value(0).to_owned())
        };
        let times = if ends.data_type().is_temporal() { Some(seconds(ends)?) } else { None };
        let now = Utc::now().timestamp();
        let is_past =
            |row: usize| times.as_ref().is_some_and(|times| times.as_primitive::<Int64Type>().value(row) <= now);
        let are_never = are_never(ends)?;
        if let Some(names) = &self.span {
            let columns = names.iter().map(|name| rows.schema_ref().index_of(name)).collect::<Result<Vec<_>, _>>()?;
            let are_closed =
                are_current.iter().zip(&are_never).map(|(flag, is_never)| *flag != Some(true) && !is_never);
            self.closed.add(&rows.project(&columns)?, are_closed.collect())?;
        }
        for (row, (is_current, is_never)) in are_current.into_iter().zip(are_never).enumerate() {
            if let Some((is_current, words)) = is_current.zip(flags.and_then(|flags| flags.as_string_opt::<i32>())) {
                self.words[usize::from(!is_current)].get_or_insert_with(|| words.value(row).trim().to_owned());
            }
            match is_current {
                Some(false) => {}
                _ if ends.is_null(row) => self.has_null_end = true,
                _ if is_never && self.never.is_none() => self.never = Some(text(row)?),
                Some(true) if self.never.is_none() && self.current_ends.len() < 2 && !is_past(row) => {
                    self.current_ends.insert(text(row)?);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// The two words of a text flag. One that no version has yet is the other's usual opposite, in the same letter case.
fn both_words(seen: [Option<String>; 2], max_length: Option<usize>) -> Vec<String> {
    let Some((side, word)) = (0..2).find_map(|side| Some((side, seen[side].clone()?))) else {
        return if max_length.is_some_and(|length| length < "false".len()) {
            vec!["Y".into(), "N".into()]
        } else {
            Vec::new()
        };
    };
    let usual = FLAG_WORDS.iter().find(|words| words[side].eq_ignore_ascii_case(&word)).unwrap_or(&FLAG_WORDS[0]);
    let in_its_case = |other: &str| match (word.to_lowercase() == word, word.to_uppercase() == word) {
        (true, _) => other.to_owned(),
        (_, true) => other.to_uppercase(),
        _ => other[..1].to_uppercase() + &other[1..],
    };
    seen.into_iter().zip(usual).map(|(own, usual)| own.unwrap_or_else(|| in_its_case(usual))).collect()
}
