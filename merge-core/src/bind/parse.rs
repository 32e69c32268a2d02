//! Has the destination check and respell the values of its own types, before any is compared or sent.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};

use super::binding::Binding;
use super::incoming::ColumnSource;
use super::index::BoundIndex;
use crate::cast::{Spellings, to_type};
use crate::contract::{Column, Destination, Error, Result};
use crate::destinations::blocking;
use crate::input::Spool;

/// A write looks for at least so many misfits before it gives up. Some may be in cells that no event needs.
const FEWEST_MISFITS: usize = 1000;

/// Gives each [parsed](Column::parsed) column its spellings.
pub(crate) async fn parse_values(
    binding: &mut Binding,
    spool: &Arc<Spool>,
    destination: &dyn Destination,
) -> Result<()> {
    for position in binding.all_columns() {
        let column = binding.column(position).clone();
        let (table, name) = (&binding.write.table, column.name());
        match binding.columns[position].source.clone() {
            _ if !column.is_parsed() => {}
            ColumnSource::Constant(text) if column.data_type().is_string() => {
                if let Some(own) = destination.parse(table, name, vec![text.clone()], 1).await?.pop() {
                    let refuse =
                        |why| Error::bad_row(format!("the constant {text:?} {why}"), "correct it").in_column(name);
                    binding.columns[position].source = ColumnSource::Constant(own.map_err(refuse)?);
                }
            }
            ColumnSource::Input(index, _) => {
                let (mut spellings, mut misfits) = (Spellings::default(), 0);
                let most = binding.write.most_bad_rows().max(FEWEST_MISFITS);
                for chunk in 0..spool.len() {
                    let (spool, own) = (Arc::clone(spool), column.clone());
                    let mut texts =
                        blocking(move || Ok(distinct_texts(spool.chunk(chunk)?.rows.column(index.0), &own))).await?;
                    texts.retain(|text| !spellings.0.contains_key(text));
                    let answers = destination.parse(table, name, texts.clone(), most - misfits).await?;
                    for (text, answer) in texts.into_iter().zip(answers) {
                        misfits += usize::from(answer.is_err());
                        match &answer {
                            Err(why) if misfits >= most => {
                                let cause =
                                    format!("{most} values or more are bad, among them {text:.80?}, which {why}");
                                return Err(Error::bad_row(cause, "check that it is the right column").in_column(name));
                            }
                            // The destination may have made a value of its own type from a JSON object.
                            Ok(own) if *own == text || !is_compared(position, binding) && !text.starts_with('{') => {}
                            _ => _ = spellings.0.insert(text, answer),
                        }
                    }
                }
                binding.columns[position].spellings = (!spellings.0.is_empty()).then(|| Arc::new(spellings));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Whether core compares the column's values with others, so that their spelling matters.
fn is_compared(column: BoundIndex, binding: &Binding) -> bool {
    let write = &binding.write;
    !binding.may_be_left_out(column)
        || write.keeps_history()
        || write.delete_missing
        || write.keep_undo.is_some()
        || write.redo
}

/// The distinct texts that the values, or their items, become in the column. A value that becomes none is left out.
fn distinct_texts(values: &ArrayRef, column: &Column) -> Vec<String> {
    let cast = |values: &ArrayRef| to_type(values, column.data_type()).ok();
    let one_by_one = || (0..values.len()).filter_map(|row| cast(&values.slice(row, 1))).collect();
    let pieces: Vec<ArrayRef> = cast(values).map_or_else(one_by_one, |all| vec![all]);
    let items = pieces.iter().map(|piece| piece.as_list_opt::<i32>().map_or(piece, |lists| lists.values()));
    let mut seen = HashSet::new();
    let texts = items.filter_map(|items| items.as_string_opt::<i32>()).flatten().flatten();
    texts.filter(|text| seen.insert(*text)).map(str::to_owned).collect()
}
