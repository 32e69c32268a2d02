//! A Spark Connect engine, and what it can do.

use std::sync::Arc;

use merge_core::{Error, Feature, Result, ValueType};
use tokio::sync::watch;

use super::address::Address;
use super::client::{Connection, Session};
use super::misreadings;
use crate::log::Version;

/// Delta on Spark puts these two in the next commit of the session, as a `txn` action.
pub(super) const BATCH_NAME: &str = "spark.databricks.delta.write.txnAppId";
pub(super) const BATCH_NUMBER: &str = "spark.databricks.delta.write.txnVersion";

#[derive(Clone, derive_more::Debug)]
#[debug("Cluster(is_spark: {is_spark})")]
pub(crate) struct Cluster {
    connection: Arc<Connection>,
    /// Whether it has the settings of Delta on Spark. Sail has not.
    pub(crate) is_spark: bool,
}

impl Cluster {
    pub(crate) fn connect(address: &str) -> Result<Self> {
        let connection = Connection::new(Address::parse(address)?)?;
        let session = Session::new(&connection);
        let mut is_spark = session.knows(BATCH_NAME)?;
        if !is_spark {
            // Delta registers its settings when a first statement loads its classes.
            let (_is_wanted, wanted) = watch::channel(());
            session.run("SELECT 1".to_owned(), &wanted)?;
            is_spark = session.knows(BATCH_NAME)?;
        }
        Ok(Self { connection, is_spark })
    }

    /// Whether a write through the engine has the feature. A snapshot would bring every key of the table here, and a
    /// new type every row.
    pub(crate) fn has(&self, feature: Feature) -> bool {
        match feature {
            Feature::BatchIds => self.is_spark,
            Feature::Snapshots | Feature::WidenColumns | Feature::RetypeColumns => false,
            _ => true,
        }
    }

    /// Sail reads a NaN as the file's other value, if it has only one.
    pub(crate) fn stores(&self, value_type: ValueType) -> bool {
        value_type != ValueType::NonFiniteFloat || self.is_spark
    }

    /// Refuses a path that the engine cannot open. It is asked for every write, so that no table is created where the
    /// next merge would fail.
    pub(crate) fn check_location(&self, location: &str) -> Result<()> {
        let is_pattern = |letter: char| "*?[]{}".contains(letter);
        let needs_escape = |letter: char| !letter.is_ascii_graphic() || "\"#%<>`".contains(letter);
        match location.chars().find(|letter| is_pattern(*letter) || needs_escape(*letter) && !self.is_spark) {
            Some(letter) => Err(Error::unsupported(
                format!("the engine cannot open a path with {letter:?}"),
                "give the table another folder",
            )),
            None => Ok(()),
        }
    }

    /// Refuses a table of which the engine would change rows that the write does not name.
    pub(super) fn check_table(&self, version: &Version) -> Result<()> {
        misreadings::check_partition_zone(version)?;
        if self.is_spark { Ok(()) } else { misreadings::check_no_lone_nan(version) }
    }

    pub(super) fn session(&self) -> Result<Session> {
        let session = Session::new(&self.connection);
        // Without ANSI casts, a guard that fails would drop the batch's rows in silence.
        session.set(&[("spark.sql.ansi.enabled", "true"), ("spark.sql.session.timeZone", "UTC")])?;
        // The first would expand `${…}` in a column's name. With the second, Databricks reads no Parquet below a
        // table, where the stage is. Serverless engines refuse both settings.
        for setting in ["spark.sql.variable.substitute", "spark.databricks.delta.formatCheck.enabled"] {
            if let Err(error) = session.set(&[(setting, "false")]) {
                tracing::debug!(%error, setting, "left a setting on");
            }
        }
        Ok(session)
    }
}
