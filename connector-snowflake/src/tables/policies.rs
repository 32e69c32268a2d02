//! Finds the policies under which a role sees other rows or values than a table holds.

use std::collections::BTreeMap;

use merge_core::sql::Dialect;
use merge_core::{Error, Result, TablePlan};

use super::catalog::Location;
use super::types::{self, SnowflakeSql};
use crate::protocol::Connection;

const REMEDY: &str =
    "if the policy lets this role see everything, give -o policy_exempt=true; otherwise use a role that it does";

/// The masking policy of each column that has one.
#[derive(Default)]
pub(crate) struct Masks(BTreeMap<String, String>);

impl Masks {
    /// Refuses a write whose stored rows or keys may be hidden from it. Policies apply in joins too, so it would add
    /// such keys a second time.
    pub(crate) async fn of(connection: &Connection, table: &Location, plan: &TablePlan) -> Result<Self> {
        let is_blind = plan.key().is_empty() && !plan.reads() && !plan.clears();
        if is_blind || plan.creates() || connection.account.settings.is_policy_exempt {
            return Ok(Self::default());
        }
        let columns = plan.table().columns().iter();
        let described = columns.filter_map(|own| Some((own.name().to_owned(), types::masking_policy(own)?.to_owned())));
        let mut masks = Self(described.collect());

        // DESCRIBE leaves out a policy that a tag has brought.
        let sql = format!(
            "SELECT POLICY_KIND, POLICY_NAME, REF_COLUMN_NAME FROM TABLE({}.INFORMATION_SCHEMA.POLICY_REFERENCES(\
            REF_ENTITY_NAME => '{}', REF_ENTITY_DOMAIN => 'TABLE'))",
            SnowflakeSql.quote(&table.database),
            table.quoted().replace('\\', "\\\\").replace('\'', "''")
        );
        let references = connection.execute(&sql, &[]).await?.records().await?.texts::<3>();
        let masking = references.into_iter().filter(|[kind, ..]| kind == "MASKING_POLICY");
        masks.0.extend(masking.map(|[_, policy, column]| (column, policy)));

        // That function lists only the policies that the role may apply. A query's plan shows any on the rows.
        let steps =
            connection.execute(&format!("EXPLAIN SELECT * FROM {}", table.quoted()), &[]).await?.records().await?;
        if steps.column("objects").into_iter().flatten().any(|object| object.contains("(+ RowAccessPolicy)")) {
            return Err(Error::unsupported("a row access policy may hide stored rows from this write", REMEDY));
        }
        masks.check(plan.key()).map(|()| masks)
    }

    /// Refuses to go by the stored values of a masked column.
    pub(crate) fn check(&self, columns: &[impl AsRef<str>]) -> Result<()> {
        match columns.iter().find_map(|column| self.0.get_key_value(column.as_ref())) {
            None => Ok(()),
            Some((column, policy)) => {
                let cause = format!("this write needs its stored values, which the policy {policy} may mask");
                Err(Error::unsupported(cause, REMEDY).in_column(column))
            }
        }
    }
}
