//! The Delta protocol's own structures: actions, schemas, statistics and deletion vectors, and what they mean.

pub(crate) mod actions;
pub(crate) mod deletion_vector;
pub(crate) mod encoding;
mod identity;
mod layout;
pub(crate) mod mapping;
pub(crate) mod partition;
mod properties;
pub(crate) mod protocol;
mod rules;
pub(crate) mod schema;
mod statistics;

pub(crate) use self::actions::{Constants, DataFile, Metadata, PartitionValues};
pub(crate) use self::deletion_vector::DeletionVector;
pub(crate) use self::identity::Identities;
pub(crate) use self::layout::Layout;
pub(crate) use self::mapping::Mapping;
pub(crate) use self::partition::{PartitionColumn, Zone};
pub(crate) use self::properties::{
    APPEND_ONLY, AUTO_COMPACT, CHANGE_FEED, CHECKPOINT_INTERVAL, DELETION_VECTORS, INDEXED_COLUMNS, Properties,
};
pub(crate) use self::protocol::Protocol;
pub(crate) use self::rules::Rules;
pub(crate) use self::statistics::{Indexed, Statistics};
