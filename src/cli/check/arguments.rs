//! The arguments of `mergesink check`.

use clap::Args;

use crate::cli::flags::DestinationOptions;

#[derive(Args)]
pub(crate) struct Arguments {
    /// The destination: a Delta table's folder or cloud URL, or a connector's URL
    pub(super) url: String,
    /// Run the conformance cases there, in scratch schemas or folders that are removed again
    #[arg(long, conflicts_with = "table")]
    pub(crate) write: bool,
    /// Of those, only the cases whose name holds this text, such as `history::`
    #[arg(long, value_name = "TEXT", requires = "write")]
    pub(super) cases: Option<String>,
    /// Also look for this table, and print its columns
    #[arg(long, value_name = "NAME")]
    pub(super) table: Option<String>,
    #[command(flatten)]
    pub(super) destination: DestinationOptions,
}
