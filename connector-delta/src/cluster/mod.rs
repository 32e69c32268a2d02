//! Hands the merges of a write to a Spark Connect engine: Spark, Databricks or Sail. Everything here blocks.

mod address;
mod client;
mod engine;
mod reads;
mod runner;
mod sql;
mod stage;
mod write;

pub(crate) use self::engine::Cluster;
pub(crate) use self::write::ClusterWrite;
