//! Makes flags of declared options, and reads them back as the entry of a job file.

use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use merge_core::kit::{Declaration, Entry, Kind};
use merge_core::{Error, Mode, Result, Sink};
use serde_json::json;

use crate::connectors::{Connectors, Options};
use crate::job::{Job, in_its_type, split_columns};

/// The declared options that a subcommand takes.
pub(super) trait Selection {
    fn options() -> impl Iterator<Item = &'static Declaration>;
}

/// The flags of the options that `S` selects, as they were given.
pub(super) struct Flags<S>(ArgMatches, PhantomData<S>);

impl<S: Selection> Flags<S> {
    /// The options that were given, by their keys.
    pub(super) fn entry(&self) -> Result<Entry> {
        let mut entry = Entry::new();
        for option in S::options().filter(|option| self.0.value_source(option.name) == Some(ValueSource::CommandLine)) {
            let texts = || self.0.get_many::<String>(option.name).into_iter().flatten();
            let value = match option.kind {
                Kind::Flag => json!(true),
                Kind::Columns => texts().flat_map(|list| split_columns(list)).collect(),
                Kind::Texts => texts().map(String::as_str).collect(),
                Kind::Pairs | Kind::Lookups => json!(pairs(texts(), &option.flag())?),
                _ => json!(texts().next()),
            };
            entry.insert(option.name.to_owned(), value);
        }
        Ok(entry)
    }
}

impl<S: Selection> Args for Flags<S> {
    fn augment_args(command: Command) -> Command {
        command.args(S::options().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<S> FromArgMatches for Flags<S> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone(), PhantomData))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

fn flag(option: &'static Declaration) -> Arg {
    let mut help = option.help.trim_end_matches('.').to_owned();
    if matches!(option.kind, Kind::Pairs | Kind::Texts | Kind::Lookups) && !option.is_comma_separated {
        help += "; repeatable";
    }
    help.extend(option.default.map(|default| format!(" [default: {default}]")));
    let heading = Some(option.group).filter(|group| *group != "Options");
    let flag = Arg::new(option.name).long(option.flag().split_off(2)).help(help).help_heading(heading);
    let with_value = |flag: Arg| flag.value_name(option.value_name).allow_hyphen_values(option.may_start_with_dash);
    match option.kind {
        Kind::Flag => flag.action(ArgAction::SetTrue),
        Kind::Text | Kind::TableDef => with_value(flag),
        Kind::Columns | Kind::Texts | Kind::Lookups => with_value(flag).action(ArgAction::Append),
        Kind::Pairs => {
            with_value(flag).action(ArgAction::Append).value_delimiter(option.is_comma_separated.then_some(','))
        }
        Kind::Number | Kind::Choice(_) => with_value(flag).value_parser(move |text: &str| {
            let value = in_its_type(option, text.into(), Path::new("")).map_err(|error| error.to_string())?;
            (option.check)(&value).map(|()| text.to_owned())
        }),
    }
}

#[derive(Args)]
pub(crate) struct DestinationOptions {
    /// An option of the destination's own; repeatable
    #[arg(short = 'o', long = "option", value_name = "NAME=VALUE")]
    options: Vec<String>,
}

impl DestinationOptions {
    pub(crate) fn parse(&self) -> Result<Options> {
        pairs(&self.options, "-o")
    }
}

/// Reads arguments of the form `NAME=VALUE`. The error does not repeat the argument, which may be a password.
pub(crate) fn pairs<'a>(arguments: impl IntoIterator<Item = &'a String>, flag: &str) -> Result<Options> {
    let mut pairs = Options::new();
    for argument in arguments {
        let refuse = |cause: String| Error::usage(cause, format!("give each once, as {flag} NAME=VALUE"));
        let (name, value) =
            argument.split_once('=').ok_or_else(|| refuse(format!("an argument of {flag} has no `=`")))?;
        if pairs.insert(name.to_owned(), value.to_owned()).is_some() {
            return Err(refuse(format!("{flag} sets `{name}` twice")));
        }
    }
    Ok(pairs)
}

/// The flags that name a table.
#[derive(Args)]
pub(super) struct OneTable {
    /// The destination: a Delta table's folder or cloud URL, or a connector's URL
    #[arg(long, value_name = "URL")]
    to: String,
    /// The table, as NAME or SCHEMA.NAME
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    #[command(flatten)]
    destination: DestinationOptions,
}

impl OneTable {
    /// The job that reads the `input` for the table, with the options of an entry. It has no mode of its own.
    pub(super) fn into_job(self, input: Vec<PathBuf>, mut entry: Entry, connectors: &Connectors) -> Result<Job> {
        entry.extend(self.table.map(|table| ("table".to_owned(), json!(table))));
        entry.insert("mode".to_owned(), json!(Mode::Cdc));
        Job::of_one_table(&self.to, self.destination.parse()?, input, entry, connectors)
    }

    /// The destination's URL and its options.
    pub(super) fn destination(&self) -> Result<(&str, Options)> {
        Ok((&self.to, self.destination.parse()?))
    }

    /// The destination, and the table's name.
    pub(super) async fn open(&self, connectors: &Connectors) -> Result<(Sink, &str)> {
        Ok((connectors.open(&self.to, self.destination.parse()?).await?, self.table.as_deref().unwrap_or_default()))
    }
}
