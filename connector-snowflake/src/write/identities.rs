//! Checks that Snowflake numbers no new row as one that is stored. Its sequences do not step over numbers that rows
//! have brought, and it enforces no uniqueness.

use merge_core::sql::Dialect;
use merge_core::{Action, Error, Result};

use super::stage::Stage;
use crate::protocol::Connection;
use crate::tables::SnowflakeSql;

/// For each column that Snowflake will number in a merge, how many of its values repeat another.
pub(super) async fn repeats(connection: &Connection, stage: &Stage) -> Result<Vec<(String, u64)>> {
    let is_left_out = |name: &str| {
        let mut adding =
            stage.contents.shapes.iter().map(|staged| &staged.shape).filter(|own| own.action >= Action::Upsert);
        adding.any(|shape| shape.columns.iter().all(|own| own != name))
    };
    let columns =
        stage.plan.table().columns().iter().filter(|column| column.is_numbered() && is_left_out(column.name()));
    let mut repeats = Vec::new();
    for column in columns.filter(|_| !stage.plan.key().is_empty()).collect::<Vec<_>>() {
        let name = SnowflakeSql.quote(column.name());
        let sql = format!(
            "SELECT (COUNT({name}) - COUNT(DISTINCT {name}))::VARCHAR AS \"repeats\" FROM {}",
            stage.location.quoted()
        );
        repeats.push((column.name().to_owned(), connection.execute(&sql, &[]).await?.records().await?.sum("repeats")?));
    }
    Ok(repeats)
}

/// Fails if there are more than `before`.
pub(super) async fn check(connection: &Connection, stage: &Stage, before: &[(String, u64)]) -> Result<()> {
    match repeats(connection, stage).await?.iter().zip(before).find(|(now, before)| now.1 > before.1) {
        None => Ok(()),
        Some(((column, _), _)) => Err(Error::destination(
            "Snowflake would give a new row a number that a stored one has",
            "give the column a sequence that starts above its largest value, or bring the numbers in the input",
        )
        .in_column(column)
        .in_table(stage.plan.name())),
    }
}
