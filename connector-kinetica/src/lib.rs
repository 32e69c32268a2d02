//! The Kinetica connector of mergesink: every merge mode, external tables and server-side loads.
//!
//! Kinetica has no transactions. A write loads a stage, seals it in a journal, and applies it by statements that
//! are safe to repeat. Readers may see part of it, and the next write finishes one that was cut short.
//!
//! It is tested on a test double and against the vendor's Python client, and has not met a real server.
//!
//! ```no_run
//! use connector_kinetica::{Kinetica, Load};
//! use merge_core::Sink;
//!
//! # async fn example() -> merge_core::Result<()> {
//! let server = Kinetica::open("kineticas://db.example.com", [("user", "loader"), ("schema", "shop")]).await?;
//! let prices = Load::external_table("prices").paths(["kifs://feeds/prices/"]).option("text_delimiter", ";")?;
//! println!("{} rows", server.load(&prices).await?.inserted);
//! let sink = Sink::new(server);
//! # Ok(()) }
//! ```

mod destination;
mod load;
mod protocol;
mod scratch;
mod tables;
mod write;

pub use crate::destination::Kinetica;
pub use crate::load::{BadRecord, Load, LoadOption, LoadReport, LoadedColumn};
#[doc(hidden)]
pub use crate::scratch::ScratchSchemas;
