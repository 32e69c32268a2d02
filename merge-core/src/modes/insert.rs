//! Mode insert: the check that the table has none of the batch's keys.

use std::sync::Arc;

use tokio::task::spawn_blocking;

use super::lowering::Lowering;
use super::stored::Stored;
use crate::contract::{Error, ErrorKind, Result};
use crate::events::Timeline;

pub(super) async fn check_keys_are_new(timeline: Arc<Timeline>, lowering: &mut Lowering<'_>) -> Result<()> {
    let stored = Stored::read(&timeline, None, &[], lowering).await?;
    spawn_blocking(move || {
        let Some(known) = (0..timeline.keys.len()).find(|&key| !stored.rows_of(key).is_empty()) else { return Ok(()) };
        let (events, row) = (&timeline.events, timeline.keys[known].first);
        let cause = format!("{}: the table has the key {} already", events.locate(row), events.show_key(row));
        Err(Error::new(ErrorKind::DuplicateKey, cause)
            .with_remedy("update known keys with mode upsert, or leave them alone with insert-missing"))
    })
    .await?
}
