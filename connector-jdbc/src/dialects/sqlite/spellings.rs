//! Spells staged values as a SQLite table has them. It keeps times as text, and a column without a type converts nothing.

use arrow::datatypes::DataType;
use merge_core::Result;

use crate::dialects::location::Staged;
use crate::odbc::Odbc;

/// What is put for the type of a column that has none, by the values that it holds.
pub(super) const HOLDS_NUMBERS: &str = "(numbers)";
pub(super) const HOLDS_NOTHING: &str = "(nothing)";
pub(super) const HOLDS_TEXT: &str = "(text)";

/// Which of those fits the first values of a column. The names are quoted.
pub(super) fn contents(connection: &Odbc, table: &str, column: &str) -> Result<&'static str> {
    let sql = format!(
        "SELECT max(typeof(v) IN ('integer', 'real')) FROM (SELECT {column} AS v FROM {table} WHERE v IS NOT NULL LIMIT 1000)"
    );
    Ok(match connection.value(&sql, &[])?.as_deref() {
        None => HOLDS_NOTHING,
        Some("1") => HOLDS_NUMBERS,
        Some(_) => HOLDS_TEXT,
    })
}

/// The statement that makes numbers of the texts that are numbers. In a column without values yet, only of those that
/// read back the same.
pub(super) fn as_numbers(stage: &str, (staged, stored): &Staged) -> Option<String> {
    let is_same = format!("CAST(json_extract({staged}, '$') AS TEXT) = {staged}");
    let is_fraction = match stored.declared.as_str() {
        HOLDS_NUMBERS => "1",
        HOLDS_NOTHING => &is_same,
        _ => return None,
    };
    Some(format!(
        "UPDATE {stage} SET {staged} = json_extract({staged}, '$') WHERE CASE WHEN typeof({staged}) = 'text' AND json_valid({staged}) \
        THEN CASE json_type({staged}) WHEN 'integer' THEN {is_same} WHEN 'real' THEN {is_fraction} END END"
    ))
}

/// An expression that is the same for all spellings of a time.
fn instant(time: &str) -> String {
    format!(
        "(strftime('%s', {time}) || ':' || iif(instr({time}, '.'), CAST(substr({time}, instr({time}, '.')) AS REAL), 0.0))"
    )
}

/// The statement that gives one time of the `key` the spelling of the stored row that has it, where that is unusual.
/// `quoted` are the key's names in the `target`.
pub(super) fn as_stored(
    target: &str,
    stage: &str,
    key: &[Staged],
    quoted: &[String],
    position: usize,
) -> Option<String> {
    let ((staged, stored), own) = (&key[position], &quoted[position]);
    let mut conditions = vec![match stored.column.data_type() {
        DataType::Timestamp(..) => {
            format!("(length({own}) NOT IN (10, 19, 23, 26) OR substr({own}, 20) GLOB '*[-+Z]*')")
        }
        DataType::Date32 => format!("length({own}) <> 10"),
        DataType::Time64(_) => format!("length({own}) <> 8"),
        _ => return None,
    }];
    // These let an index find the rows that could match.
    if !matches!(stored.column.data_type(), DataType::Time64(_)) {
        let day = |end: &str, shift: &str| format!("(SELECT date({end}({staged}), '{shift} day') FROM {stage})");
        conditions.push(format!(
            "{own} BETWEEN coalesce({}, '') AND coalesce({}, '~')",
            day("min", "-2"),
            day("max", "+3")
        ));
    }
    let is_time = |nth: usize| key[nth].1.column.data_type().is_temporal();
    if let Some(other) = (0..key.len()).find(|&nth| !is_time(nth)) {
        conditions.push(format!("{} IN (SELECT {} FROM {stage})", quoted[other], key[other].0));
    }
    let comparable = |nth: usize, value: &str| if is_time(nth) { instant(value) } else { value.to_owned() };
    let selected: Vec<String> =
        (0..key.len()).map(|nth| format!("{} AS k{nth}", comparable(nth, &quoted[nth]))).collect();
    let matches: Vec<String> =
        (0..key.len()).map(|nth| format!("m.k{nth} IS {}", comparable(nth, &format!("s.{}", key[nth].0)))).collect();
    Some(format!(
        "UPDATE {stage} AS s SET {staged} = m.spelt FROM (SELECT {own} AS spelt, {} FROM {target} WHERE {} LIMIT -1 OFFSET 0) m \
        WHERE s.{staged} IS NOT NULL AND {}",
        selected.join(", "),
        conditions.join(" AND "),
        matches.join(" AND ")
    ))
}
