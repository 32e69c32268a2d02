//! The whole mergesink command, with this connector behind `arrow:FOLDER` URLs.

use std::process::ExitCode;

use file_connector::ArrowFolder;
use mergesink::{Connectors, Error, Sink};

fn main() -> ExitCode {
    mergesink::cli::main(Connectors::new().register("arrow", |url, options| async move {
        if let Some(name) = options.keys().next() {
            return Err(Error::unknown_name("option", name, []));
        }
        Ok(Sink::new(ArrowFolder::new(&url["arrow:".len()..])))
    }))
}
