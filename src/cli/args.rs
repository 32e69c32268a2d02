//! The subcommands, with those of the connectors, and the flags that they share.

use clap::{Arg, ArgAction, CommandFactory, Parser, Subcommand};

use super::resources::Resources;
use super::tasks::{alter, erase, history, status, undo, verify};
use super::{check, infer, read, rejects, replicate, run, write};
use crate::connectors::Connectors;

const EXAMPLES: &str = "\
Examples:
  mergesink write changes.csv --to lake/orders --mode cdc --key id --op-column op
  mergesink run nightly.toml --batch-id 2026-01-31
  mergesink read --from lake/orders --limit 10";

/// Merges batches and change feeds into tables, correctly and once.
#[derive(Parser)]
#[command(name = "mergesink", version, after_help = EXAMPLES, arg_required_else_help = true)]
pub(super) struct Cli {
    /// Trace each step on standard error; twice for the libraries' steps too
    #[arg(short, long, global = true, action = ArgAction::Count, help_heading = "Output")]
    pub(super) verbose: u8,
    #[command(flatten)]
    pub(super) resources: Resources,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Write files, or a database's table or query, to one table
    Write(write::Arguments),
    /// Copy PostgreSQL's tables, and then follow their changes
    Replicate(replicate::Arguments),
    /// Write to the tables of a job file, in one write
    Run(run::Arguments),
    /// Take one batch back, and keep the later ones
    Undo(undo::Arguments),
    /// Compare files with a table, and print the keys that are missing, extra or different
    Verify(verify::Arguments),
    /// Rename, drop or retype a table's columns
    Alter(alter::Arguments),
    /// Remove the keys in a file from a table for good, with all of their versions
    Erase(erase::Arguments),
    /// Print the table that a write of these files would create, as a file for --table-def
    Infer(infer::Arguments),
    /// Print the lines of a reject file as they came, to mend and load them
    Rejects(rejects::Arguments),
    /// Print a table's rows
    Read(read::Arguments),
    /// Print the writes that a table has had, the last one first
    History(history::Arguments),
    /// Print a table's kind, its last write, its streams' positions, and the upkeep that is due
    Status(status::Arguments),
    /// Test the connection to a destination, and print what it supports; with --write, prove it there
    Check(check::Arguments),
    /// Print the JSON Schema of job files, for editors
    JobSchema,
    /// Print a shell's completion script
    #[command(
        after_help = "Example:\n  mergesink completions bash > ~/.local/share/bash-completion/completions/mergesink"
    )]
    Completions { shell: clap_complete::Shell },
}

/// The whole command line.
pub(super) fn definition(connectors: &Connectors) -> clap::Command {
    let json = Arg::new("json").long("json").action(ArgAction::SetTrue).global(true).help("Print the outcome as JSON");
    let with_json = |subcommand: clap::Command| subcommand.arg(json.clone().help_heading("Output"));
    let own = Command::augment_subcommands(Cli::command()).subcommand_required(true);
    let own = own.mut_subcommands(|own| {
        if ["write", "replicate", "run", "undo", "verify", "alter", "erase", "history", "status", "check"]
            .contains(&own.get_name())
        {
            with_json(own)
        } else {
            own
        }
    });
    own.subcommands(connectors.subcommands.iter().map(|subcommand| with_json(subcommand.definition.clone())))
}

pub(super) fn completions(shell: clap_complete::Shell, connectors: &Connectors) -> String {
    // The flag itself also takes the modes' other names, and suggests the nearest.
    let names: Vec<&str> = write::modes().iter().map(|(name, _)| *name).collect();
    let mut command =
        definition(connectors).mut_subcommand("write", |write| write.mut_arg("mode", |mode| mode.value_parser(names)));
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "mergesink", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}
