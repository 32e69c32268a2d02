//! Shapes an input by expressions before it is bound: derives columns, filters rows, and marks deletes and bad rows.
//!
//! Core has no SQL of its own. A [`Language`] parses and evaluates, and core says what its results mean.

mod apply;
mod chunk_shaper;
mod faults;
mod formula;
mod input_columns;
mod names;
mod open_text;
mod operand;
mod shaping;

pub use self::faults::{Fault, Faults, where_is};
pub(crate) use self::formula::Formula;
pub use self::formula::{ColumnPath, Expression, Language, member};
pub(crate) use self::input_columns::Operands;
pub(crate) use self::names::{snake_case, with_own_names};
pub use self::open_text::{Family, OpenText};
pub use self::operand::{Operand, Typing, row_by_row};
pub(crate) use self::shaping::{Shaping, with_new_columns};
