//! Runs the user's own statement for each row, in one transaction with the ledger.

use std::sync::Arc;

use arrow::array::ArrayRef;
use async_trait::async_trait;
use merge_core::{BatchId, Counts, Error, ErrorKind, Name, Part, Result, Session, TablePlan};
use tokio::task::spawn_blocking;

use crate::address::Product;
use crate::apply::after_commits;
use crate::catalog::{Location, fingerprint};
use crate::encode;
use crate::options::usage;
use crate::stage::Load;
use crate::transaction::{self, LedgerRow, Transaction};
use crate::worker::Pool;

pub(crate) struct QuerySession {
    transaction: Transaction,
    /// The statement with `?` for every parameter, and the column that each takes.
    sql: String,
    parameters: Vec<String>,
    sent: u64,
    ledger_row: Option<LedgerRow>,
    batch: Option<BatchId>,
}

impl QuerySession {
    pub(crate) async fn begin(pool: Arc<Pool>, query: &str, plans: &[TablePlan]) -> Result<Self> {
        let plan = match plans {
            [plan] if plan.key().is_empty() && !plan.clears() => plan,
            _ => {
                return Err(usage(
                    "`query` itself says what happens to each row",
                    "use it with one input, in mode append",
                ));
            }
        };
        let columns: Vec<&str> = plan.table().columns().iter().map(|column| column.name()).collect();
        let mut transaction = Transaction::new(pool).await?;
        let is_mysql = transaction.worker.vendor.product() == Some(Product::MySql);
        let (sql, parameters) = bind(query, &columns, is_mysql)?;

        // The ledger and the lock know a statement by its words.
        let name = format!("query:{:016x}", fingerprint(&query.split_whitespace().collect::<Vec<_>>().join(" ")));
        let schema = transaction.worker.run(|connection| connection.vendor.default_schema(connection)).await?;
        transaction.tables = vec![Location { schema, name }];
        let (tables, has_batch_id) = (transaction.tables.clone(), plan.has_batch_id());
        let begun = transaction.worker.run(move |connection| {
            transaction::start_clock(connection);
            transaction::lock(connection, &tables)?;
            transaction::prepare_ledger(connection, &tables[0], has_batch_id, false)?;
            transaction::start(connection)
        });
        begun.await?;
        Ok(Self { transaction, sql, parameters, sent: 0, ledger_row: None, batch: None })
    }

    fn committed(&self) -> Counts {
        Counts::new(if self.transaction.pool.settings.options.auto_commit { self.sent } else { 0 }, 0, 0)
    }
}

#[async_trait]
impl Session for QuerySession {
    async fn position(&mut self, _: usize, batch_name: &str) -> Result<Option<i64>> {
        let (table, name) = (self.transaction.tables[0].clone(), batch_name.to_owned());
        let row = self.transaction.worker.run(move |connection| LedgerRow::read(connection, &table, &name)).await?;
        Ok(self.ledger_row.insert(row).number())
    }

    async fn stage(&mut self, _: usize, part: Part) -> Result<()> {
        let (rows, values) = (part.rows().num_rows(), part.columns(&self.parameters)?);
        let product = self.transaction.worker.vendor.product();
        // As a double, 1.1 would reach a decimal column as 1.1000000000000001. SQLite has no such column.
        let encode = move |values: &ArrayRef| encode::parameter(values, product == Some(Product::Sqlite));
        let encoded: Vec<_> = spawn_blocking(move || values.iter().map(encode).collect::<Result<_>>()).await??;
        // ODBC lets a driver go on after a failed row of an array, and report success. These are known to stop.
        let is_insert = self.sql.trim_start().get(..6).is_some_and(|verb| verb.eq_ignore_ascii_case("insert"));
        let takes_arrays = matches!(product, Some(Product::Postgres | Product::Sqlite))
            || is_insert && self.transaction.worker.vendor.stops_array_inserts();
        let batch_size = self.transaction.pool.settings.options.batch_size;
        for start in (0..rows).step_by(batch_size) {
            let batch = start..rows.min(start + batch_size);
            let ranges = match takes_arrays {
                true => encode::statement_ranges(&encoded, batch.clone()),
                false => batch.clone().map(|row| row..row + 1).collect(),
            };
            let loads: Vec<Load> =
                ranges.into_iter().map(|rows| Load::for_each_row(&self.sql, &encoded, rows)).collect();
            let commits = self.transaction.pool.settings.options.auto_commit;
            let sent = self.transaction.worker.run(move |connection| {
                loads.iter().try_for_each(|load| load.send(connection))?;
                if commits { transaction::commit_batch(connection) } else { Ok(()) }
            });
            sent.await.map_err(|error| after_commits(error, self.committed()))?;
            self.sent += batch.len() as u64;
            if commits {
                let tables = self.transaction.tables.clone();
                let begun = self.transaction.worker.run(move |connection| transaction::go_on(connection, &tables));
                begun.await.map_err(|error| after_commits(error, self.committed()))?;
            }
        }
        Ok(())
    }

    async fn apply(&mut self, _: usize, batch: Option<&BatchId>) -> Result<()> {
        self.batch = batch.cloned();
        Ok(())
    }

    /// What the statement did is its own affair, so each row sent counts as inserted.
    async fn commit(self: Box<Self>) -> Result<Vec<Counts>> {
        let committed = self.committed();
        let batches = self.ledger_row.zip(self.batch).into_iter().collect();
        self.transaction.commit(batches).await.map_err(|error| after_commits(error, committed))?;
        Ok(vec![Counts::new(self.sent, 0, 0)])
    }

    async fn abort(self: Box<Self>) -> Result<()> {
        self.transaction.roll_back().await;
        Ok(())
    }
}

/// The statement with `?` for each `:name`, and every parameter's column. Plain `?`s take all columns in order.
fn bind(query: &str, columns: &[&str], has_backslash_escapes: bool) -> Result<(String, Vec<String>)> {
    let is_in_name = |character: char| character.is_alphanumeric() || character == '_';
    let (mut sql, mut named, mut positional) = (String::new(), Vec::new(), 0);
    let mut rest = query;
    while let Some(first) = rest.chars().next() {
        let through =
            |start: usize, end: &str| rest[start..].find(end).map_or(rest.len(), |found| start + found + end.len());
        let length = match first {
            '\'' if has_backslash_escapes => {
                rest[1..].replace("\\\\", "  ").replace("\\'", "  ").find('\'').map_or(rest.len(), |end| end + 2)
            }
            '\'' | '"' | '`' => through(1, &rest[..1]),
            _ if rest.starts_with("--") => through(2, "\n"),
            _ if rest.starts_with("/*") => through(2, "*/"),
            _ if rest.starts_with("$$") => through(2, "$$"),
            _ if rest.starts_with("::") => 2,
            ':' if rest[1..].starts_with(|next: char| next == '"' || is_in_name(next) && !next.is_ascii_digit()) => {
                let end = if rest[1..].starts_with('"') {
                    through(2, "\"")
                } else {
                    rest[1..].find(|next| !is_in_name(next)).map_or(rest.len(), |end| end + 1)
                };
                let name = &rest[1..end];
                let column = Name::parse(name)
                    .find(columns)?
                    .ok_or_else(|| Error::unknown_name("column in `query`", name, columns.iter().copied()))?;
                named.push(columns[column].to_owned());
                sql.push('?');
                rest = &rest[end..];
                continue;
            }
            other => other.len_utf8(),
        };
        positional += usize::from(first == '?');
        sql.push_str(&rest[..length]);
        rest = &rest[length..];
    }
    match (positional, named.len()) {
        (0, 1..) => Ok((sql, named)),
        (_, 0) if positional == columns.len() => Ok((sql, columns.iter().map(|column| (*column).to_owned()).collect())),
        (_, names) => Err(Error::new(
            ErrorKind::Usage,
            format!("`query` has {positional} `?` and {names} `:name`, for {} columns", columns.len()),
        )
        .with_remedy("give one `?` for each column in order, or only `:name`s")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_found_outside_quotes_comments_and_casts() {
        let query = "INSERT INTO \"a:b\" VALUES (:ID::int, ':x?', :\"a b\", :id) -- :y?\n/* ? */";
        let (sql, parameters) = bind(query, &["id", "a b"], false).unwrap();
        assert_eq!(sql, "INSERT INTO \"a:b\" VALUES (?::int, ':x?', ?, ?) -- :y?\n/* ? */");
        assert_eq!(parameters, ["id", "a b", "id"]);
        assert_eq!(bind(r"CALL p('it\'s ?', ?)", &["id"], true).unwrap().1, ["id"]);
    }

    #[test]
    fn parameters_must_fit_the_columns() {
        assert!(bind("CALL p(?)", &["a", "b"], false).is_err());
        assert!(bind("CALL p(?, :a)", &["a"], false).is_err());
        assert!(bind("CALL p(:nmae)", &["name"], false).unwrap_err().to_string().contains("did you mean `name`"));
    }
}
