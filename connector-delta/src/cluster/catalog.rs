//! Registers a table in the engine's catalog, so that its users can query it by name. Everything here blocks.

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use merge_core::kit::cast_exactly;
use merge_core::sql::Dialect;
use merge_core::{Error, Name, Result};
use tokio::sync::watch;

use super::engine::Cluster;
use super::sql::Spark;

/// Does nothing if the catalog has the table at that `location` already, and fails if it has another by that name.
pub(crate) fn register(cluster: &Cluster, table: &str, location: &str) -> Result<()> {
    let parts: Vec<String> = Name::split(table)?.iter().map(|part| Spark.quote(part.as_str())).collect();
    let (session, (_is_wanted, wanted), name) = (cluster.session()?, watch::channel(()), parts.join("."));
    if let [database @ .., _] = parts.as_slice()
        && !database.is_empty()
        && let Err(error) = session.run(format!("CREATE DATABASE IF NOT EXISTS {}", database.join(".")), &wanted)
    {
        tracing::debug!(%error, "the database has to be there already");
    }
    let literal = location.replace('\\', "\\\\").replace('\'', "\\'");
    let created = session.run(format!("CREATE TABLE IF NOT EXISTS {name} USING DELTA LOCATION '{literal}'"), &wanted);
    created.map_err(|error| {
        error.with_remedy(format!("let the user create {name} in the catalog, or leave out `delta_db`"))
    })?;

    let mut registered = None;
    for facts in session.run(format!("DESCRIBE TABLE EXTENDED {name}"), &wanted)? {
        let [labels, values, ..] = facts.columns() else { continue };
        let (labels, values) = (cast_exactly(labels, &DataType::Utf8)?, cast_exactly(values, &DataType::Utf8)?);
        let pairs = labels.as_string::<i32>().iter().zip(values.as_string::<i32>());
        // A column of that name comes earlier.
        registered = pairs
            .filter(|(label, _)| *label == Some("Location"))
            .filter_map(|(_, value)| value)
            .next_back()
            .map(place_of)
            .or(registered);
    }
    match registered.filter(|registered| *registered != place_of(location)) {
        None => Ok(()),
        Some(other) => Err(Error::usage(
            format!("the catalog has a table {name} already, at {other}"),
            "write to that location, or give the table another name",
        )),
    }
}

/// A location without its scheme and its escapes, which engines spell in several ways.
fn place_of(location: &str) -> String {
    let path = location.split_once(":/").map_or(location, |(_, path)| path).trim_matches('/');
    percent_encoding::percent_decode_str(path).decode_utf8_lossy().into_owned()
}
