//! Reads an input as plain rows of an existing table, whatever that table's kind.

use super::upkeep::no_such_table;
use crate::contract::{Error, Result};
use crate::destinations::blocking;
use crate::input::{Budget, Input};
use crate::record::{Recalled, typed_all};
use crate::spec::Write;
use crate::write::{Batch, Driver, Unread, bind};

/// The input, shaped and cast as the write would have it, and its table. Without a key, the write gets the table's.
pub(super) async fn plain_rows(driver: &Driver, mut write: Write, input: Input) -> Result<(Batch, Recalled)> {
    let (destination, budget) = (driver.destination.as_ref(), Budget::new(driver.memory_limit, 1));
    let mut recalled = Recalled::read(destination, &write, Vec::new()).await?;
    recalled.table.as_ref().ok_or_else(no_such_table)?;
    if write.key.is_empty() {
        write.key = typed_all(&recalled.profile.kind.key);
    }
    if write.key.is_empty() {
        return Err(Error::usage("the table knows no key", "give --key COLUMNS"));
    }
    let input = Unread::new(input, &mut write, driver.language.as_deref())?;
    let (write, kind) = (write.redefine(true), std::mem::take(&mut recalled.profile.kind));
    input.bind(&write, &recalled, destination)?;
    let spool = input.read(&write, budget, true).await?.shape(&write, &recalled, destination).await?;
    let binding = bind(&write, &spool, &recalled, destination).await?;
    recalled.profile.kind = kind;
    Ok((blocking(move || Batch::new(spool, binding, budget)).await?, recalled))
}
