//! `mergesink run`: the tables of a job file.

use std::path::PathBuf;

use clap::Args;
use merge_core::kit::{Declaration, Declared, Reach};
use merge_core::{Result, Write};

use super::flags::{DestinationOptions, Flags, Selection};
use crate::connectors::Connectors;
use crate::job::{Job, JobOptions, Overrides};

const EXAMPLE: &str = "\
Example job file:
  to = \"lake\"

  [[tables]]
  table = \"orders\"
  input = \"feeds/${DAY}/orders.csv\"
  mode = \"cdc\"
  key = [\"id\"]
  op_column = \"op\"";

#[derive(Args)]
#[command(after_help = EXAMPLE)]
pub(super) struct Arguments {
    /// The job file, in TOML
    job: PathBuf,
    /// Write to this destination instead of the file's
    #[arg(long, value_name = "URL")]
    to: Option<String>,
    #[command(flatten)]
    destination: DestinationOptions,
    /// Write only these of the file's tables
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    tables: Vec<String>,
    /// Write nothing, and compare each table with its input; exit with 3 on a difference
    #[arg(long)]
    pub(super) verify: bool,
    #[command(flatten)]
    flags: Flags<Self>,
}

impl Selection for Arguments {
    fn options() -> impl Iterator<Item = &'static Declaration> {
        Write::OPTIONS.iter().chain(JobOptions::OPTIONS).filter(|option| option.reach == Reach::Run)
    }
}

impl Arguments {
    pub(super) fn into_job(self, connectors: &Connectors) -> Result<Job> {
        let (flags, options) = (self.flags.entry()?, self.destination.parse()?);
        Job::from_file_with(&self.job, Overrides { flags, to: self.to, options, tables: self.tables }, connectors)
    }
}
