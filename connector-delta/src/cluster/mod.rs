//! Hands the merges of a write to a Spark Connect engine: Spark, Databricks or Sail. Everything here blocks.

mod address;
mod catalog;
mod client;
mod engine;
mod gaps;
mod misreadings;
mod reads;
mod runner;
mod sql;
mod stage;
mod take_back;
mod write;

pub(crate) use self::catalog::register;
pub(crate) use self::engine::Cluster;
pub use self::gaps::gaps;
pub(crate) use self::write::ClusterWrite;
