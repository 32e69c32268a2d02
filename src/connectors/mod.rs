//! The connectors that URLs are opened with, and what each adds to jobs and to the command.

mod location;
mod registry;
mod sources;

pub(crate) use self::location::{check_is_path, is_delta, is_iceberg, scheme};
pub(crate) use self::registry::AtUrl;
pub(crate) use self::registry::with_expressions;
pub use self::registry::{Answer, Connectors, Options};
pub(crate) use self::sources::{Opening, Replication, Sources, is_database, product_of};
