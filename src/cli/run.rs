//! `mergesink run`: the tables of a job file.

use std::path::PathBuf;

use clap::Args;
use merge_core::kit::{Declaration, Declared, Reach};
use merge_core::{Result, Write};

use super::flags::{Flags, Selection};
use crate::connectors::Connectors;
use crate::job::{Job, JobOptions};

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
        Job::from_file_with(&self.job, self.flags.entry()?, connectors)
    }
}
