//! Registers this project's own connectors, each with its options and its subcommands. No other folder names one.

mod all;
#[cfg(feature = "cli")]
pub(crate) mod compact;
#[cfg(feature = "delta")]
mod delta;
#[cfg(all(feature = "delta", feature = "cli"))]
mod delta_upkeep;
#[cfg(feature = "jdbc")]
mod jdbc;
#[cfg(feature = "kinetica")]
mod kinetica;
#[cfg(all(feature = "kinetica", feature = "cli"))]
mod kinetica_command;
#[cfg(all(feature = "kinetica", feature = "job"))]
mod kinetica_loads;
#[cfg(feature = "source-postgres")]
mod postgres;
#[cfg(feature = "snowflake")]
mod snowflake;
