//! Reads PostgreSQL, and follows its log.

use merge_core::Result;
use serde_json::json;
use source_postgres::{Address, Extractor, REPLICATION, Replicator, drop_slot, identities, slot_status};

use crate::connectors::{Connectors, Opening, Replication};

pub(super) fn register(mut all: Connectors) -> Connectors {
    all.sources.postgres =
        Some(|opening, wanted| Ok(Box::new(Extractor::new(address(&opening)?, wanted, opening.halt))));
    all.sources.replication = Some(Replication {
        name: REPLICATION,
        open: |opening, following, wanted| {
            Ok(Box::new(Replicator::new(address(&opening)?, following, wanted, opening.halt)))
        },
        identities: |opening, tables| identities(&address(opening)?, tables),
        drop: |opening, following, checkpoints| drop_slot(&address(opening)?, following, checkpoints),
        status: |opening, checkpoint| Ok(json!(slot_status(&address(opening)?, checkpoint)?)),
    });
    all
}

fn address(opening: &Opening) -> Result<Address> {
    Address::new(&opening.url, &opening.options, opening.password.clone())
}
