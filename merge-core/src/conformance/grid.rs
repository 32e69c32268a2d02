//! Tables as text in case files, and their comparison with what a backend holds.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use serde_json::json;

use super::harness::HarnessResult;
use crate::cast::cast_exactly;
use crate::contract::{Result, TableDef};
use crate::input::Input;

/// The type of each column name that a header leaves untyped. Any other is text.
pub(super) type DefaultTypes = BTreeMap<String, String>;
pub(super) type Cell = Option<String>;

/// In an expected table, any value but NULL.
const ANY: &str = "*";

/// A header of `name:type` cells, with `!` after a required one, then one row per line.
#[derive(Debug, Clone)]
pub(super) struct Grid {
    pub(super) fields: Vec<Field>,
    pub(super) rows: Vec<Vec<Cell>>,
}

impl Grid {
    pub(super) fn parse(text: &str, default_types: &DefaultTypes) -> HarnessResult<Self> {
        let mut lines = text.lines().filter(|line| !line.trim().is_empty()).map(|line| line.split('|').map(str::trim));
        let header = lines.next().ok_or("a table has no header")?;
        let fields: Vec<Field> = header.map(|cell| field(cell, default_types)).collect::<HarnessResult<_>>()?;
        let cell = |text: &str| if text == "NULL" { Ok(None) } else { unquote(text).map(Some) };
        let rows: Vec<Vec<Cell>> = lines.map(|cells| cells.map(cell).collect()).collect::<HarnessResult<_>>()?;
        match rows.iter().find(|row| row.len() != fields.len()) {
            Some(row) => Err(format!("the row {row:?} does not fit its header").into()),
            None => Ok(Self { fields, rows }),
        }
    }

    pub(super) fn to_batch(&self) -> HarnessResult<RecordBatch> {
        let columns = self.fields.iter().enumerate().map(|(position, field)| {
            let texts: ArrayRef =
                Arc::new(self.rows.iter().map(|row| row[position].as_deref()).collect::<StringArray>());
            match field.data_type() {
                DataType::Dictionary(..) | DataType::LargeBinary => {
                    Ok(arrow::compute::cast(&texts, field.data_type())?)
                }
                data_type => cast_exactly(&texts, data_type),
            }
        });
        Ok(RecordBatch::try_new(Arc::new(Schema::new(self.fields.clone())), columns.collect::<Result<_, _>>()?)?)
    }

    /// Checks that `actual` has these columns and these rows, in any order.
    pub(super) fn check(&self, actual: &RecordBatch) -> HarnessResult<()> {
        let (wanted, found) =
            (sorted_names(&self.fields), sorted_names(actual.schema_ref().fields().iter().map(AsRef::as_ref)));
        if wanted != found {
            return Err(format!("the columns are {found:?}, not {wanted:?}").into());
        }
        let is_any = |cell: &Cell| cell.as_deref() == Some(ANY);
        let known = self.rows.iter().map(|row| row.iter().map(|cell| cell.clone().filter(|_| !is_any(cell))).collect());
        let expected =
            self.spelt(&Self { fields: self.fields.clone(), rows: known.collect() }.relaxed().to_batch()?)?;
        let actual = self.spelt(actual)?;

        let mut unmatched: Vec<&Vec<Cell>> = actual.rows.iter().collect();
        let all_found = expected.rows.iter().zip(&self.rows).all(|(row, written)| {
            let cell_fits = |column: usize, cell: &Cell| {
                if is_any(&written[column]) { cell.is_some() } else { *cell == row[column] }
            };
            let found = unmatched
                .iter()
                .position(|other| other.iter().enumerate().all(|(column, cell)| cell_fits(column, cell)));
            found.map(|position| unmatched.swap_remove(position)).is_some()
        });
        if all_found && unmatched.is_empty() {
            Ok(())
        } else {
            Err(format!("expected\n{self:.400}but found\n{actual:.400}").into())
        }
    }

    /// A backend's rows with its own types, to compare a later state with.
    pub(super) fn of(rows: &RecordBatch) -> HarnessResult<Self> {
        let fields = rows.schema_ref().fields().iter().map(|field| field.as_ref().clone()).collect();
        Self { fields, rows: Vec::new() }.spelt(rows)
    }

    fn relaxed(mut self) -> Self {
        self.fields.iter_mut().for_each(|field| field.set_nullable(true));
        self
    }

    /// The rows in our columns and types, each value in its one canonical spelling.
    fn spelt(&self, rows: &RecordBatch) -> HarnessResult<Self> {
        let mut cells = vec![Vec::new(); rows.num_rows()];
        for field in &self.fields {
            let values = cast_exactly(rows.column(rows.schema_ref().index_of(field.name())?), field.data_type())?;
            let texts: Vec<Cell> = match values.as_binary_opt::<i32>() {
                Some(bytes) => bytes.iter().map(|bytes| Some(format!("\\x{}", hex::encode(bytes?)))).collect(),
                None => cast_exactly(&values, &DataType::Utf8)?
                    .as_string::<i32>()
                    .iter()
                    .map(|text| text.map(str::to_owned))
                    .collect(),
            };
            cells.iter_mut().zip(texts).for_each(|(row, text)| row.push(text));
        }
        Ok(Self { fields: self.fields.clone(), rows: cells })
    }
}

fn sorted_names<'a>(fields: impl IntoIterator<Item = &'a Field>) -> Vec<&'a String> {
    let mut names: Vec<_> = fields.into_iter().map(Field::name).collect();
    names.sort();
    names
}

fn field(cell: &str, default_types: &DefaultTypes) -> HarnessResult<Field> {
    let (cell, is_required) = cell.strip_suffix('!').map_or((cell, false), |cell| (cell, true));
    let name_end = cell.strip_prefix('"').map_or_else(|| cell.find(':'), |rest| rest.find('"').map(|end| end + 2));
    let (name, type_name) = cell.split_at(name_end.unwrap_or(cell.len()));
    let name = unquote(name)?;
    Ok(match type_name.strip_prefix(':').or(default_types.get(&name).map(String::as_str)).unwrap_or("string") {
        "untyped" => Input::untyped_field(&name),
        type_name => Field::new(name, parse_type(type_name)?, !is_required),
    })
}

/// Spark's name of a type, or Arrow's.
pub(super) fn parse_type(name: &str) -> HarnessResult<DataType> {
    match TableDef::try_from(json!({"fields": [{"name": "value", "type": name}]})) {
        Ok(definition) if name.starts_with(|first: char| first.is_lowercase()) => {
            Ok(definition.columns()[0].data_type().clone())
        }
        _ => Ok(name.parse()?),
    }
}

fn unquote(text: &str) -> HarnessResult<String> {
    Ok(if text.starts_with('"') { serde_json::from_str(text)? } else { text.to_owned() })
}

/// A cell as a case file has it: a JSON string, unless it is plain.
pub(super) fn quote(text: &str) -> String {
    let is_plain = !text.is_empty()
        && text != "NULL"
        && text.chars().all(|character| character.is_ascii_alphanumeric() || "_-.*".contains(character));
    if is_plain {
        return text.to_owned();
    }
    let escape = |character: char| match character {
        '|' | '"' | '\\' | '\'' | ..' ' => format!("\\u{:04x}", u32::from(character)),
        plain => plain.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// Prints as a case file has it. A precision cuts long cells.
impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = self.fields.iter().map(|field| format!("{}:{}", quote(field.name()), field.data_type()));
        writeln!(f, "{}", header.collect::<Vec<_>>().join(" | "))?;
        let longest = f.precision().unwrap_or(usize::MAX);
        for row in &self.rows {
            let cells = row.iter().map(|cell| {
                cell.as_deref().map_or("NULL".to_owned(), |text| quote(text).chars().take(longest).collect())
            });
            writeln!(f, "{}", cells.collect::<Vec<_>>().join(" | "))?;
        }
        Ok(())
    }
}
