//! The calls of an ODBC driver on one connection. Every call blocks.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use merge_core::kit::sql::SinkOptions;
use merge_core::{Error, ErrorKind, Name, Result};
use odbc_api::parameter::{VarCharSlice, WithDataType};
use odbc_api::{BindParamDesc, ConnectionOptions, Cursor, ResultSetMetadata};
use tracing::debug;

use super::address::{Address, Product};
use super::connection_string::ConnectionString;
use super::failure::{RECONNECT, translate};

/// Everything needed to connect and to write. It holds the password, so it has no `Debug`.
pub(crate) struct Settings {
    pub(crate) address: Address,
    pub(crate) options: SinkOptions,
    /// The schema of tables that are named without one, in place of the connection's.
    pub(crate) schema: Option<Name>,
    /// Whether it is a source, which must not be sent the destination's password.
    pub(crate) is_source: bool,
}

pub(crate) type Row = Vec<Option<String>>;

pub(crate) struct Odbc {
    odbc: Option<odbc_api::Connection<'static>>,
    secrets: Vec<String>,
    pub(crate) settings: Arc<Settings>,
    /// The database that answers, as far as that is known, and how its driver behaves.
    pub(crate) product: Product,
    pub(crate) driver: Driver,
    /// When the transaction runs out of time.
    pub(crate) deadline: Cell<Option<Instant>>,
}

impl Odbc {
    pub(crate) fn connect(settings: &Arc<Settings>, address: &Address, text: &ConnectionString) -> Result<Self> {
        let secrets = address.secrets();
        let failed = |error| translate(&error, address.product, &secrets);
        let environment = odbc_api::environment().map_err(failed)?;
        // SQLite has no login to time, and PostgreSQL's limit is in its connection string.
        let is_timed = !matches!(address.product, Product::Sqlite | Product::Postgres);
        let login_timeout_sec = is_timed.then_some(settings.options.connection_timeout_sec);
        let options = ConnectionOptions { login_timeout_sec, ..ConnectionOptions::default() };
        let mut odbc = Err(Error::new(ErrorKind::Unsupported, "there is no driver to try"));
        for candidate in text.candidates() {
            if odbc.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported) {
                odbc = environment.connect_with_connection_string(&candidate, options).map_err(failed);
            }
        }
        let (settings, deadline) = (Arc::clone(settings), Cell::new(None));
        Ok(Self { odbc: Some(odbc?), secrets, product: address.product, driver: Driver::STANDARD, settings, deadline })
    }

    /// Calls the driver, and translates its error.
    pub(crate) fn call<'a, T>(
        &'a self,
        call: impl FnOnce(&'a odbc_api::Connection<'static>) -> Result<T, odbc_api::Error>,
    ) -> Result<T> {
        call(self.odbc.as_ref().ok_or_else(|| Error::new(ErrorKind::Connection, "the connection is closed"))?)
            .map_err(|error| self.translate(&error))
    }

    /// Drivers have many words for a connection that broke. So after an unknown error, the next statement tells.
    fn translate(&self, error: &odbc_api::Error) -> Error {
        let translate = |error: &odbc_api::Error| translate(error, self.product, &self.secrets);
        let error = translate(error);
        let is_lost = |odbc: &odbc_api::Connection| {
            odbc.execute("SELECT 1", (), None)
                .err()
                .is_some_and(|next| translate(&next).kind() == ErrorKind::Connection)
        };
        let is_server = matches!(self.product, Product::Postgres | Product::MySql | Product::SqlServer);
        if is_server && error.remedy().is_none() && self.odbc.as_ref().is_some_and(is_lost) {
            return Error::connection(error.reason(), RECONNECT).transient();
        }
        error
    }

    /// The seconds that the next statement may take.
    fn time_left(&self) -> Result<Option<usize>> {
        match self.deadline.get().map(|deadline| deadline.checked_duration_since(Instant::now())) {
            Some(None) => {
                Err(Error::destination("the transaction ran out of time", "raise -o transaction_timeout_sec"))
            }
            _ if self.driver.timeouts == Timeouts::None => Ok(None),
            Some(Some(left)) if self.driver.timeouts == Timeouts::OfTransaction => {
                // A transaction that has failed refuses this too, and has only its rollback left.
                let setting = format!("SET LOCAL statement_timeout = {}", left.as_millis() + 1);
                let _ = self.odbc.as_ref().map(|odbc| odbc.execute(&setting, (), None).map(drop));
                Ok(None)
            }
            left => Ok(left.flatten().map(|left| left.as_secs() as usize + 1)),
        }
    }

    fn text_type(&self, bytes: usize) -> odbc_api::DataType {
        let length = bytes.try_into().ok();
        match (self.driver.needs_wide_text, bytes) {
            (true, ..=4000) => odbc_api::DataType::WVarchar { length },
            // The long type would be `ntext`, which collations with supplementary characters refuse.
            (true, _) => odbc_api::DataType::WVarchar { length: None },
            (_, ..=4000) => odbc_api::DataType::Varchar { length },
            _ => odbc_api::DataType::LongVarchar { length },
        }
    }

    fn bound<'a>(&self, parameters: &[&'a str]) -> Vec<WithDataType<VarCharSlice<'a>>> {
        parameters
            .iter()
            .map(|text| WithDataType::new(VarCharSlice::new(text.as_bytes()), self.text_type(text.len().max(1))))
            .collect()
    }

    /// Runs a statement. Returns the number of rows affected. The parameters are text.
    pub(crate) fn execute(&self, sql: &str, parameters: &[&str]) -> Result<u64> {
        let (started, timeout) = (Instant::now(), self.time_left()?);
        let changes_rows = ["INSERT", "UPDATE", "DELETE"].iter().any(|verb| sql.starts_with(verb));
        let rows = self.call(|odbc| {
            let mut statement = odbc.preallocate()?;
            timeout.map(|seconds| statement.set_query_timeout_sec(seconds)).transpose()?;
            if let (true, Some(count)) = (changes_rows, self.driver.count_query) {
                return last_number(statement.execute(&format!("{sql}; {count}"), self.bound(parameters).as_slice())?);
            }
            let is_query = statement.execute(sql, self.bound(parameters).as_slice())?.is_some();
            if is_query { Ok(None) } else { statement.row_count() }
        })?;
        if changes_rows {
            (self.driver.check_hidden_error)(self)?;
        }
        // Statements without parameters are the ones worth reading: the others repeat, or are the user's own.
        if parameters.is_empty() {
            debug!(sql, rows, elapsed = ?started.elapsed(), "executed");
        }
        Ok(rows.unwrap_or(0) as u64)
    }

    /// Hands each row of a query to `take` as text, for as long as it returns true.
    pub(crate) fn for_each_row(
        &self,
        sql: &str,
        parameters: &[&str],
        mut take: impl FnMut(&[Option<&str>]) -> Result<bool>,
    ) -> Result<()> {
        let timeout = self.time_left()?;
        let Some(mut cursor) = self.call(|odbc| odbc.execute(sql, self.bound(parameters).as_slice(), timeout))? else {
            return Ok(());
        };
        let failed = |error| self.translate(&error);
        let mut cells =
            vec![(false, Vec::with_capacity(256)); cursor.num_result_cols().map_err(failed)?.unsigned_abs().into()];
        while let Some(mut row) = cursor.next_row().map_err(failed)? {
            for (column, (is_present, bytes)) in (1..).zip(&mut cells) {
                *is_present = row.get_text(column, bytes).map_err(failed)?;
            }
            let texts: Result<Vec<_>, _> =
                cells.iter().map(|(is_present, bytes)| is_present.then(|| str::from_utf8(bytes)).transpose()).collect();
            if !take(
                &texts
                    .map_err(|_| Error::new(ErrorKind::Destination, "the database returned text that is not UTF-8"))?,
            )? {
                break;
            }
        }
        Ok(())
    }

    pub(crate) fn rows(&self, sql: &str, parameters: &[&str]) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.for_each_row(sql, parameters, |row| {
            rows.push(row.iter().map(|cell| cell.map(str::to_owned)).collect());
            Ok(true)
        })?;
        Ok(rows)
    }

    /// Rows of `N` texts, with NULL as empty text: the form of catalog queries.
    pub(crate) fn texts<const N: usize>(&self, sql: &str, parameters: &[&str]) -> Result<Vec<[String; N]>> {
        let fixed = |row: Row| std::array::from_fn(|column| row.get(column).cloned().flatten().unwrap_or_default());
        Ok(self.rows(sql, parameters)?.into_iter().map(fixed).collect())
    }

    /// The first cell of a query.
    pub(crate) fn value(&self, sql: &str, parameters: &[&str]) -> Result<Option<String>> {
        Ok(self.rows(sql, parameters)?.into_iter().flatten().next().flatten())
    }

    /// Runs a statement once for each of `rows` rows. The columns are text, bytes or doubles.
    pub(crate) fn execute_for_each(&self, sql: &str, columns: &[ArrayRef], rows: usize) -> Result<()> {
        if rows > 1
            && !self.driver.binds_blob_arrays
            && columns.iter().any(|column| column.data_type() == &DataType::Binary)
        {
            let one_row = |row| columns.iter().map(|column| column.slice(row, 1)).collect::<Vec<_>>();
            return (0..rows).try_for_each(|row| self.execute_for_each(sql, &one_row(row), 1));
        }
        let timeout = self.time_left()?;
        let descriptions = columns.iter().map(|column| match column.data_type() {
            DataType::Float64 => BindParamDesc::f64(true),
            DataType::Binary => {
                let length = longest_value(column).max(1);
                BindParamDesc {
                    data_type: odbc_api::DataType::LongVarbinary { length: length.try_into().ok() },
                    ..BindParamDesc::binary(length)
                }
            }
            _ => {
                let length = longest_value(column).max(1);
                BindParamDesc { data_type: self.text_type(length), ..BindParamDesc::text(length) }
            }
        });
        self.call(|odbc| {
            let mut statement = odbc.prepare(sql)?;
            timeout.map(|seconds| statement.set_query_timeout_sec(seconds)).transpose()?;
            let mut buffers = statement.column_inserter(rows, descriptions)?;
            buffers.set_num_rows(rows);
            for (position, column) in columns.iter().enumerate() {
                let buffer = buffers.column_mut(position);
                if let Some(texts) = column.as_string_opt::<i32>() {
                    let Some(mut buffer) = buffer.as_text() else { continue };
                    texts.iter().enumerate().for_each(|(row, text)| buffer.set_cell(row, text.map(str::as_bytes)));
                } else if let Some(values) = column.as_binary_opt::<i32>() {
                    let Some(mut buffer) = buffer.as_binary() else { continue };
                    values.iter().enumerate().for_each(|(row, bytes)| buffer.set_cell(row, bytes));
                } else if let Some(mut buffer) = buffer.as_nullable_slice::<f64>() {
                    buffer.write(column.as_primitive::<Float64Type>().iter());
                }
            }
            buffers.execute().map(drop)
        })?;
        (self.driver.check_hidden_error)(self)
    }
}

/// The number that the last of a statement's results starts with. Going through them brings out every error.
fn last_number(mut results: Option<impl Cursor>) -> Result<Option<usize>, odbc_api::Error> {
    let mut text = Vec::new();
    while let Some(mut cursor) = results {
        if cursor.num_result_cols()? > 0
            && let Some(mut row) = cursor.next_row()?
        {
            row.get_text(1, &mut text)?;
        }
        results = cursor.more_results()?;
    }
    Ok(str::from_utf8(&text).ok().and_then(|text| text.parse().ok()))
}

pub(crate) fn longest_value(column: &dyn Array) -> usize {
    let offsets = column
        .as_string_opt::<i32>()
        .map(|texts| texts.offsets())
        .or(column.as_binary_opt::<i32>().map(|bytes| bytes.offsets()));
    offsets.map_or(8, |offsets| offsets.lengths().max().unwrap_or(0))
}

impl Drop for Odbc {
    fn drop(&mut self) {
        // odbc-api panics if disconnecting fails. The server rolls back in any case.
        let odbc = self.odbc.take();
        let _ = catch_unwind(AssertUnwindSafe(|| drop(odbc)));
    }
}

/// What limits the time of a statement.
#[derive(PartialEq)]
pub(crate) enum Timeouts {
    OfDriver,
    /// A setting of PostgreSQL's. Its driver would replace the session's, which a pooler then hands on.
    OfTransaction,
    None,
}

/// What a database's usual driver can be trusted with.
pub(crate) struct Driver {
    pub(crate) timeouts: Timeouts,
    /// Whether other types of text pass through a code page, which turns most letters into `?`.
    pub(crate) needs_wide_text: bool,
    /// Whether each blob of an array keeps its own length.
    pub(crate) binds_blob_arrays: bool,
    /// ODBC lets a driver go on after a failed row of an array, and report success. Whether it is known to stop.
    pub(crate) stops_arrays: bool,
    /// The same for an INSERT alone.
    pub(crate) stops_array_inserts: bool,
    /// Whether an INSERT should list many rows in its VALUES, since an array would be sent row by row.
    pub(crate) prefers_row_lists: bool,
    /// The query for the rows that a statement has changed, where the driver may report those of a trigger.
    pub(crate) count_query: Option<&'static str>,
    /// Whether instants are sent with their offset. Otherwise they are the digits of UTC.
    pub(crate) sends_offsets: bool,
    /// Fails if the last statement did, and the driver has reported success.
    pub(crate) check_hidden_error: fn(&Odbc) -> Result<()>,
}

impl Driver {
    /// What ODBC promises.
    pub(crate) const STANDARD: Self = Self {
        timeouts: Timeouts::OfDriver,
        needs_wide_text: false,
        binds_blob_arrays: true,
        stops_arrays: false,
        stops_array_inserts: false,
        prefers_row_lists: false,
        count_query: None,
        sends_offsets: false,
        check_hidden_error: |_| Ok(()),
    };
}
