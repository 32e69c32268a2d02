//! A table or a query of a SQL database as a source.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::Schema;
use merge_core::kit::sql::SinkOptions;
use merge_core::kit::{
    Checkpoint, Cursor, Extraction, Floor, Halt, Portion, SendRows, Source, TextRows, Wanted, on_threads, redact,
};
use merge_core::{Error, ErrorKind, Result};

use crate::dialects::{Selection, SourceColumn};
use crate::odbc::{Address, Product, Settings};
use crate::tables::{Connection, catalog, decode};

/// Those of a destination's options that say how to connect.
const OPTIONS: [&str; 7] =
    ["connection_check_timeout_sec", "database", "dialect", "driver", "password", "password_file", "user"];

/// Reads a table, a view or a query once, on one connection: all of it, or what is new by a cursor.
#[derive(derive_more::Debug)]
#[debug("Extractor({:?})", settings.address.product)]
pub struct Extractor {
    settings: Arc<Settings>,
    wanted: Wanted,
    halt: Arc<Halt>,
    checkpoint: Option<Checkpoint>,
    is_done: bool,
}

impl Extractor {
    /// It connects when the rows are asked for. `last_password` counts if the URL and the options have none.
    ///
    /// # Errors
    /// The URL cannot be read, or an option is unknown.
    pub fn new(
        url: &str,
        options: &BTreeMap<String, String>,
        last_password: Option<String>,
        wanted: Wanted,
        halt: Arc<Halt>,
    ) -> Result<Self> {
        if let Some(name) =
            options.keys().find(|name| !OPTIONS.contains(&name.as_str()) && !name.starts_with("properties."))
        {
            return Err(Error::unknown_name("option of a source", name, OPTIONS));
        }
        let options: Vec<_> = options.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        let options = SinkOptions::parse(&options, &[])?;
        let mut address = Address::parse(url, &options)?;
        address.password = address.password.or(last_password);
        let settings = Arc::new(Settings { address, options, schema: None, is_source: true });
        Ok(Self { settings, wanted, halt, checkpoint: None, is_done: false })
    }

    fn connect(&self) -> Result<Connection> {
        let address = &self.settings.address;
        // Connecting would create the file.
        if address.product == Product::Sqlite && !Path::new(&address.database).is_file() {
            return Err(Error::input(format!("there is no file {}", address.database), "check its path"));
        }
        let connection = Connection::open(Arc::clone(&self.settings))?;
        match connection.vendor.facts().begin_reading {
            [] => connection.call(|odbc| odbc.set_autocommit(false))?,
            statements => statements.iter().try_for_each(|sql| connection.execute(sql, &[]).map(drop))?,
        }
        connection.execute_any(connection.vendor.transaction_settings(&self.settings.options).as_deref())?;
        Ok(connection)
    }

    /// All rows, and the chosen columns.
    fn select(&self, connection: &Connection) -> Result<(Selection, Vec<SourceColumn>)> {
        let (selection, all): (_, Vec<SourceColumn>) = match &self.wanted.source {
            Some(name) => {
                let (location, Some(columns)) = catalog::describe(connection, name)? else {
                    let error = Error::new(ErrorKind::NotFound, format!("the source has no table `{name}`"));
                    return Err(error.with_remedy("check the URL's database, and the table's name"));
                };
                let quoted = location.quoted(connection.vendor);
                (Selection::of_table(location, &quoted), columns.into_iter().map(SourceColumn::of_stored).collect())
            }
            None => {
                let selection = connection.vendor.of_query(connection, self.wanted.bare_query().unwrap_or_default());
                let columns = connection.describe_result(&format!("SELECT * FROM {} WHERE 1 = 0", selection.from))?;
                (selection, columns.into_iter().map(SourceColumn::of_result).collect())
            }
        };
        let chosen = self.wanted.choose(&all.iter().map(|own| own.column.name()).collect::<Vec<_>>())?;
        let mut columns: Vec<SourceColumn> = chosen.into_iter().map(|position| all[position].clone()).collect();
        connection.vendor.retype_source(connection, &selection, &mut columns)?;
        Ok((selection, columns))
    }

    fn read(&self) -> Result<Portion> {
        let connection = self.connect()?;
        let (mut selection, columns) = self.select(&connection)?;
        let schema = Arc::new(Schema::new(columns.iter().map(|own| own.column.field().clone()).collect::<Vec<_>>()));
        let cursor = Cursor::new(&self.wanted, &schema, self.checkpoint.as_ref())?;
        if let Some(cursor) = &cursor {
            let own = &columns[cursor.position()];
            let name = format!("t.{}", connection.vendor.quote(own.column.name()));
            let above = cursor.floor().and_then(|floor| match floor {
                Floor::Time(time) => connection.vendor.is_since(own, &name, &time),
                Floor::Number(number) => {
                    // Text would be compared as text.
                    let is_number = own.column.data_type().is_numeric() && !own.declared.starts_with("decimal_text");
                    is_number.then(|| format!("{name} >= {number}"))
                }
            });
            selection.condition = above.map(|above| format!("{above} OR {name} IS NULL"));
            selection.order = self.wanted.needs_order().then_some(name);
        }
        let extraction = Extraction::new(schema, cursor);
        let reading = Reading {
            connection,
            selection,
            columns,
            extraction: Arc::clone(&extraction),
            halt: Arc::clone(&self.halt),
        };
        let chunks = on_threads(vec![move |send: &SendRows| reading.run(send).map_err(of_source)]);
        Ok(extraction.portion(self.wanted.origin(), chunks))
    }
}

struct Reading {
    connection: Connection,
    selection: Selection,
    columns: Vec<SourceColumn>,
    extraction: Arc<Extraction>,
    halt: Arc<Halt>,
}

impl Reading {
    fn run(&self, send: &SendRows) -> Result<()> {
        let vendor = self.connection.vendor;
        let expression =
            |own: &SourceColumn| vendor.source_expression(own, &format!("t.{}", vendor.quote(own.column.name())));
        let expressions: Vec<String> = self.columns.iter().map(expression).collect();
        let mut texts = TextRows::new(self.columns.len());
        let flush =
            |texts: &mut TextRows| self.halt.check().and_then(|()| send(self.extraction.convert(texts.take()?)?));
        decode::for_each_page(&self.connection, &self.selection, &expressions, |sql| {
            let mut count = 0;
            self.connection.for_each_row(sql, &[], |row| {
                for (position, (cell, own)) in row.iter().zip(&self.columns).enumerate() {
                    let text = cell.map(|cell| vendor.read_text(&own.column, cell)).transpose()?;
                    texts.push(position, text.as_deref().map(str::as_bytes));
                }
                count += 1;
                if texts.is_full() { flush(&mut texts).map(|()| true) } else { Ok(true) }
            })?;
            Ok(Some(count))
        })?;
        if texts.is_empty() { Ok(()) } else { flush(&mut texts) }
    }
}

/// The error as one of the input. The driver's are worded for a destination.
fn of_source(error: Error) -> Error {
    if ![ErrorKind::Destination, ErrorKind::Connection].contains(&error.kind()) {
        return error;
    }
    let kind = if error.kind() == ErrorKind::Connection { ErrorKind::Connection } else { ErrorKind::Input };
    let remedy = match error.remedy() {
        Some(remedy) if remedy.contains("MERGESINK_PASSWORD") => Some(
            "give the source's password in MERGESINK_SOURCE_PASSWORD, or with --input-option password_file=FILE"
                .to_owned(),
        ),
        remedy => remedy.map(|remedy| remedy.replace("-o ", "--input-option ")),
    };
    let own = error
        .column()
        .into_iter()
        .fold(Error::new(kind, format!("in the source: {}", error.reason())), Error::in_column);
    remedy.into_iter().fold(own, Error::with_remedy)
}

impl Source for Extractor {
    fn name(&self) -> String {
        let Address { product, host, port, database, .. } = &self.settings.address;
        self.wanted.cursor_name(&match product {
            Product::Sqlite => {
                std::fs::canonicalize(database).map_or(database.clone(), |path| path.display().to_string())
            }
            Product::Other => redact(&format!("odbc:{database}")).into_owned(),
            _ => format!("{host}{}/{database}", port.map(|port| format!(":{port}")).unwrap_or_default()),
        })
    }

    fn resume(&mut self, checkpoints: Vec<Option<Checkpoint>>) -> Result<()> {
        (self.checkpoint, self.is_done) = (checkpoints.into_iter().flatten().next(), false);
        Ok(())
    }

    fn next(&mut self) -> Result<Option<Vec<Portion>>> {
        if std::mem::replace(&mut self.is_done, true) {
            Ok(None)
        } else {
            Ok(Some(vec![self.read().map_err(of_source)?]))
        }
    }
}
