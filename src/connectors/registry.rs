//! Finds the connector for a URL.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
#[cfg(feature = "cli")]
use merge_core::ErrorKind;
use merge_core::kit::{Entry, Scratch};
use merge_core::{Error, Result, Sink};
use serde_json::Value;

use super::location::{FEATURES, scheme, schemes_of};
use super::sources::Sources;

/// A destination's own options, by name: the command's `-o NAME=VALUE`.
pub type Options = BTreeMap<String, String>;

/// What a connector's own task or subcommand has done.
#[derive(Debug, Clone)]
pub struct Answer {
    /// For programs.
    pub json: Value,
    /// For people, in whole lines.
    pub text: String,
}

/// A function of a destination's URL and its options.
pub(crate) type AtUrl<T> = Arc<dyn Fn(String, Options) -> BoxFuture<'static, Result<T>> + Send + Sync>;

/// Reads an entry of a job file's `[[loads]]`, whose files count from a folder, as the work to do.
type ReadLoad = fn(Entry, &Path) -> Result<AtUrl<Answer>>;

type OpenScratch = fn(String, Options) -> BoxFuture<'static, Result<Arc<dyn Scratch>>>;

/// The connectors that URLs can be opened with.
#[derive(derive_more::Debug)]
#[debug("{:?}", by_scheme.keys())]
pub struct Connectors {
    by_scheme: BTreeMap<String, Connector>,
    pub(crate) sources: Sources,
    #[cfg(feature = "cli")]
    pub(crate) subcommands: Vec<Subcommand>,
}

/// What a connector has registered under one of its schemes.
#[derive(Clone)]
pub(crate) struct Connector {
    open: AtUrl<Sink>,
    /// Its options that a job file may give in a table's entry.
    pub(crate) table_options: &'static [&'static str],
    pub(crate) read_load: Option<ReadLoad>,
    /// Opens the places in which `check --write` works.
    #[cfg_attr(not(feature = "cli"), allow(dead_code))]
    pub(crate) open_scratch: Option<OpenScratch>,
    /// Adds to the remedy of a job that has failed with these options.
    pub(crate) advise: fn(Error, &Options) -> Error,
}

#[cfg(feature = "cli")]
pub(crate) struct Subcommand {
    pub(crate) definition: clap::Command,
    pub(crate) run: Box<RunSubcommand<clap::ArgMatches>>,
}

#[cfg(feature = "cli")]
type RunSubcommand<A> = dyn Fn(A, &Connectors) -> BoxFuture<'_, Result<Answer>> + Send + Sync;

impl Connectors {
    pub(crate) fn none() -> Self {
        Self {
            by_scheme: BTreeMap::new(),
            sources: Sources::default(),
            #[cfg(feature = "cli")]
            subcommands: Vec::new(),
        }
    }

    /// Adds a connector for URLs that start with `scheme` and a colon, or replaces one. `open` gets
    /// the whole URL, and should refuse an option that it does not know with [`Error::unknown_name`].
    #[must_use]
    pub fn register<F>(mut self, scheme: &str, open: impl Fn(String, Options) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Sink>> + Send + 'static,
    {
        let connector = Connector {
            open: Arc::new(move |url, options| open(url, options).boxed()),
            table_options: &[],
            read_load: None,
            open_scratch: None,
            advise: |error, _| error,
        };
        self.by_scheme.insert(scheme.to_lowercase(), connector);
        self
    }

    /// Lets a job file give these options of a registered connector in a table's entry. The connector gets each as
    /// `NAME.TABLE`, and a list as its items with commas between them.
    #[must_use]
    pub fn with_table_options(mut self, scheme: &str, names: &'static [&'static str]) -> Self {
        if let Some(connector) = self.by_scheme.get_mut(&scheme.to_lowercase()) {
            connector.table_options = names;
        }
        self
    }

    /// Registers one of this project's connectors under all of its schemes.
    pub(crate) fn register_feature<F>(self, feature: &str, open: fn(String, Options) -> F) -> Self
    where
        F: Future<Output = Result<Sink>> + Send + 'static,
    {
        schemes_of(feature).iter().fold(self, |all, scheme| all.register(scheme, open))
    }

    /// Lets `check --write` work through such a connector.
    pub(crate) fn with_scratch(mut self, feature: &str, open: OpenScratch) -> Self {
        let own = self.by_scheme.iter_mut().filter(|(scheme, _)| schemes_of(feature).contains(&scheme.as_str()));
        own.for_each(|(_, connector)| connector.open_scratch = Some(open));
        self
    }

    /// Changes what such a connector has registered.
    pub(crate) fn extend_feature(mut self, feature: &str, change: fn(&mut Connector)) -> Self {
        let own = self.by_scheme.iter_mut().filter(|(scheme, _)| schemes_of(feature).contains(&scheme.as_str()));
        own.for_each(|(_, connector)| change(connector));
        self
    }

    /// Adds a subcommand to the command. Its flags and its help are those of the type `A`. It also gets `--json`, and
    /// the command prints the answer that `run` gives.
    #[cfg(feature = "cli")]
    #[must_use]
    pub fn with_subcommand<A, F>(self, name: &'static str, run: fn(A) -> F) -> Self
    where
        A: clap::Args + Send + 'static,
        F: Future<Output = Result<Answer>> + Send + 'static,
    {
        self.with_opening_subcommand(name, Box::new(move |arguments, _| run(arguments).boxed()))
    }

    /// The same for a subcommand that opens destinations of any connector.
    #[cfg(feature = "cli")]
    pub(crate) fn with_opening_subcommand<A: clap::Args + 'static>(
        mut self,
        name: &'static str,
        run: Box<RunSubcommand<A>>,
    ) -> Self {
        let run: Box<RunSubcommand<clap::ArgMatches>> =
            Box::new(move |matches, connectors| match A::from_arg_matches(&matches) {
                Ok(arguments) => run(arguments, connectors),
                Err(error) => std::future::ready(Err(Error::new(ErrorKind::Usage, error.to_string()))).boxed(),
            });
        self.subcommands.push(Subcommand { definition: A::augment_args(clap::Command::new(name)), run });
        self
    }

    /// Opens the destination at `url`. One without a scheme is a path, and goes to the connector for `file`.
    ///
    /// # Errors
    /// No connector takes the URL, or the connector cannot open it.
    pub async fn open(&self, url: &str, options: Options) -> Result<Sink> {
        (self.find(url)?.open)(url.to_owned(), options).await.map(with_expressions)
    }

    /// The keys that any of them takes in a table's entry.
    pub(crate) fn table_options(&self) -> impl Iterator<Item = &'static str> {
        self.by_scheme.values().flat_map(|connector| connector.table_options).copied()
    }

    pub(crate) fn find(&self, url: &str) -> Result<&Connector> {
        let first = scheme(url).unwrap_or("file").to_lowercase();
        // A scheme of two parts, such as `jdbc:snowflake`, wins over its first.
        let second = url.get(first.len() + 1..).and_then(scheme).unwrap_or_default().to_lowercase();
        let schemes = [format!("{first}:{second}"), first.clone()];
        schemes.iter().find_map(|scheme| self.by_scheme.get(scheme)).ok_or_else(|| {
            let feature =
                schemes.iter().find_map(|scheme| FEATURES.iter().find(|(_, own)| own.contains(&scheme.as_str())));
            let remedy = match feature {
                Some((feature, _)) => format!("build mergesink with the feature `{feature}`"),
                None => format!("use one of {self:?}, or start a path that holds a colon with ./"),
            };
            // The rest of the URL may hold a password.
            Error::usage(format!("there is no connector for `{first}:` URLs"), remedy)
        })
    }
}

/// The sink with SQL for its expressions, if that is compiled in.
pub(crate) fn with_expressions(sink: Sink) -> Sink {
    #[cfg(feature = "expr")]
    let sink = sink.with_language(merge_expr::Sql);
    sink
}
