//! Binds a write to one state of its table, so that every name in its options becomes a column's index.
//!
//! The steps are `survey`, `incoming`, `layout`, `matching` and `roles`. `binding` runs them, and holds the result.

mod binding;
mod evolve;
mod incoming;
mod index;
mod layout;
mod matching;
mod open_shift;
mod order;
mod parse;
mod rivals;
mod roles;
mod survey;

pub(crate) use self::binding::Binding;
pub(crate) use self::evolve::{as_retyped, keep_order_types, widen};
pub(crate) use self::incoming::ColumnSource;
pub(crate) use self::index::{BoundIndex, InputIndex};
pub(crate) use self::layout::{FLAGLESS_HISTORIES, Validity};
pub(crate) use self::open_shift::OpenShift;
pub(crate) use self::order::{Order, Position};
pub(crate) use self::parse::parse_values;
pub(crate) use self::roles::BoundColumn;
pub(crate) use self::survey::{survey, survey_one};
