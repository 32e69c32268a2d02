//! An account's tables: their types, their catalog and their ledger.

pub(crate) mod catalog;
pub(crate) mod ledger;
mod policies;
mod record;
pub(crate) mod types;

pub(crate) use self::catalog::{Location, select_rows};
pub(crate) use self::ledger::{for_ledger, has_ledger};
pub(crate) use self::policies::Masks;
pub(crate) use self::record::{Beside, OpenRecord};
pub(crate) use self::types::SnowflakeSql;
