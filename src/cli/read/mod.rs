//! `mergesink read`: prints a table in a form that `mergesink write` reads back unchanged.

mod csv;
mod text;
mod workbook;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, StructArray};
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::StreamWriter;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow::util::pretty::pretty_format_batches;
use clap::{Args, ValueEnum};
use futures::StreamExt;
use merge_core::kit::blocking;
use merge_core::{Error, ErrorKind, Result};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tokio::runtime::Handle;

use self::csv::print_csv;
use self::text::{Printed, as_text};
use self::workbook::print_workbook;
use super::flags::DestinationOptions;
use super::output::escaped;
use crate::connectors::{Connectors, is_delta, is_iceberg};

#[derive(Args)]
pub(super) struct Arguments {
    /// The destination: a Delta table's folder or cloud URL, or a connector's URL
    #[arg(long, value_name = "URL")]
    from: String,
    /// The table's name
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    table: String,
    /// Read a Delta or an Iceberg table as it was at this version
    #[arg(long, value_name = "N")]
    version: Option<u64>,
    /// How to print the rows
    #[arg(long, default_value = "table")]
    format: OutputFormat,
    /// In CSV, print NULL as this instead of an empty cell
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null_string: Option<String>,
    /// Print at most this many rows
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    destination: DestinationOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum OutputFormat {
    Table,
    Csv,
    Jsonl,
    Parquet,
    Arrow,
    Xlsx,
}

pub(super) async fn run(arguments: Arguments, connectors: &Connectors) -> Result<()> {
    if matches!(arguments.format, OutputFormat::Parquet | OutputFormat::Arrow | OutputFormat::Xlsx)
        && io::stdout().is_terminal()
    {
        return Err(Error::usage("that format is not for a terminal", "send it to a file with > FILE"));
    }
    let mut options = arguments.destination.parse()?;
    if let Some(version) = arguments.version {
        if !is_delta(&arguments.from) && !is_iceberg(&arguments.from) {
            return Err(Error::usage("only Delta and Iceberg tables keep their versions", "leave out --version"));
        }
        options.insert("version".to_owned(), version.to_string());
    }
    let sink = connectors.open(&arguments.from, options).await?;
    let (schema, mut stream) = sink.read(&arguments.table).await?;
    let runtime = Handle::current();
    let mut wanted = arguments.limit.unwrap_or(usize::MAX);
    let batches = std::iter::from_fn(move || {
        let batch = (wanted > 0).then(|| runtime.block_on(stream.next()))??;
        Some(
            batch.map(|batch| batch.slice(0, batch.num_rows().min(wanted))).inspect(|batch| wanted -= batch.num_rows()),
        )
    });
    blocking(move || {
        let mut out = BufWriter::new(Stdout { is_closed: false, is_terminal: io::stdout().is_terminal() });
        match print(arguments.format, arguments.null_string.as_deref(), schema, batches, &mut out)
            .and_then(|()| Ok(out.flush()?))
        {
            // A reader such as `head` has seen enough.
            Err(error) if !out.get_ref().is_closed => Err(error.downcast().map_or_else(
                |error| Error::new(ErrorKind::Destination, format!("cannot print the rows: {error}")),
                |ours: Box<Error>| *ours,
            )),
            _ => Ok(()),
        }
    })
    .await
}

fn print(
    format: OutputFormat,
    null: Option<&str>,
    schema: SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    out: &mut BufWriter<Stdout>,
) -> Printed {
    match format {
        OutputFormat::Table => {
            let batches = [Ok(RecordBatch::new_empty(schema))].into_iter().chain(batches);
            let shown: Vec<_> = batches.map(|batch| as_shown(&batch?)).collect::<Result<_>>()?;
            writeln!(out, "{}", pretty_format_batches(&shown)?)?;
        }
        OutputFormat::Csv => print_csv(&schema, batches, null, out)?,
        OutputFormat::Xlsx => print_workbook(&schema, batches, out)?,
        OutputFormat::Jsonl => {
            for batch in batches {
                let objects: ArrayRef = Arc::new(StructArray::from(batch?));
                as_text(&objects)?.iter().flatten().try_for_each(|line| writeln!(out, "{line}"))?;
            }
        }
        OutputFormat::Parquet => {
            let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
            let mut writer = ArrowWriter::try_new(out, schema, Some(properties))?;
            for batch in batches {
                writer.write(&batch?)?;
            }
            writer.close()?;
        }
        OutputFormat::Arrow => {
            let mut writer = StreamWriter::try_new(out, &schema)?;
            for batch in batches {
                writer.write(&batch?)?;
            }
            writer.finish()?;
        }
    }
    Ok(())
}

/// The names and the cells as text for a terminal.
fn as_shown(rows: &RecordBatch) -> Result<RecordBatch> {
    let options = FormatOptions::new().with_null("NULL").with_display_error(true);
    let columns = rows.schema_ref().fields().iter().zip(rows.columns()).map(|(field, values)| {
        let formatter = ArrayFormatter::try_new(values, &options)?;
        let cells = (0..values.len()).map(|row| escaped(&formatter.value(row).to_string(), &[]).into_owned());
        Ok((escaped(field.name(), &[]), Arc::new(StringArray::from_iter_values(cells)) as ArrayRef))
    });
    Ok(RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?)
}

/// Standard output that remembers a closed pipe, however a format's writer wraps the error.
struct Stdout {
    is_closed: bool,
    /// A terminal gets only text, in whole characters.
    is_terminal: bool,
}

impl Stdout {
    fn watch<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| self.is_closed |= error.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.is_terminal {
            let text = String::from_utf8_lossy(bytes);
            return self.watch(io::stdout().write_all(escaped(&text, &['\n']).as_bytes())).map(|()| bytes.len());
        }
        self.watch(io::stdout().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.watch(io::stdout().flush())
    }
}
