//! `mergesink rejects`: prints or saves the lines of a reject file.

use std::path::PathBuf;

use clap::Args;
use merge_core::Result;
use merge_core::kit::blocking;

use super::output::{self, print};
use crate::job::{rejected_lines, save_rejected_lines};

#[derive(Args)]
pub(super) struct Arguments {
    /// The reject file
    path: PathBuf,
    /// Only those of this input file
    #[arg(long, value_name = "NAME")]
    file: Option<String>,
    /// Save them in this new folder instead: a file for each header, in the key=value folders that they came from
    #[arg(long, value_name = "FOLDER")]
    into: Option<PathBuf>,
}

pub(super) async fn run(Arguments { path, file, into }: Arguments) -> Result<()> {
    let text = blocking(move || match into {
        Some(folder) => Ok(save_rejected_lines(&path, file.as_deref(), &folder)?
            .iter()
            .map(|path| format!("{}\n", path.display()))
            .collect()),
        None => rejected_lines(&path, file.as_deref()),
    });
    print(output::data(&text.await?).into_owned()).await
}
