//! Registers this project's own connectors, each with its options and its subcommands. No other folder names one.

mod all;
#[cfg(feature = "cli")]
pub(crate) mod compact;
#[cfg(feature = "delta")]
mod delta;
#[cfg(feature = "iceberg")]
mod iceberg;
#[cfg(feature = "jdbc")]
mod jdbc;
#[cfg(feature = "kinetica")]
mod kinetica;
#[cfg(all(feature = "kinetica", feature = "cli"))]
mod kinetica_command;
#[cfg(all(feature = "kinetica", feature = "job"))]
mod kinetica_loads;
#[cfg(all(any(feature = "delta", feature = "iceberg"), feature = "cli"))]
mod lake_upkeep;
#[cfg(feature = "source-postgres")]
mod postgres;
#[cfg(feature = "snowflake")]
mod snowflake;
