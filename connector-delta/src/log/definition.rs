//! The metadata and protocol that a table has after a write.

use std::sync::Arc;

use chrono::Utc;
use merge_core::{Column, Error, Result, TablePlan};
use serde_json::json;
use uuid::Uuid;

use super::manifests;
use super::version::Version;
use crate::format::{
    CHANGE_FEED, Mapping, Metadata, Properties, Protocol, Rules, mapping, partition, protocol, schema,
};

/// The columns that readers of the change data feed add to the table's.
const CHANGE_COLUMNS: [&str; 3] = ["_change_type", "_commit_version", "_commit_timestamp"];

pub(crate) struct Definition {
    pub(crate) metadata: Metadata,
    pub(crate) protocol: Protocol,
    /// Those that a write's rows are subject to.
    pub(crate) rules: Option<Arc<Rules>>,
}

impl Definition {
    pub(crate) fn unchanged(version: &Version) -> Self {
        Self { metadata: version.metadata.clone(), protocol: version.protocol.clone(), rules: None }
    }

    /// Fails if this writer cannot honour the result.
    pub(crate) fn new(version: Option<&Version>, plan: &TablePlan, properties: &Properties) -> Result<Self> {
        partition::check(plan.table())?;
        let mut new = match version {
            Some(version) => Self::unchanged(version),
            None => Self { metadata: new_metadata(plan)?, protocol: Protocol::plain(), rules: None },
        };
        new.metadata.configuration.extend(properties.0.iter().map(|(name, value)| ((*name).to_owned(), value.clone())));
        // A property that an earlier writer set without its feature is no request for that feature.
        properties.0.keys().for_each(|property| new.protocol.raise_for(property, &new.metadata));

        let mapping = Mapping::of(&new.protocol, &new.metadata);
        match (version.map(|version| version.layout.mapping), mapping) {
            (Some(Mapping::None), Mapping::Name) => mapping::assign(&mut new.metadata, true)?,
            (Some(before), now) if before != now => {
                let cause = "an existing table's column mapping can only change from none to name";
                return Err(Error::unsupported(cause, "leave out delta.columnMapping.mode"));
            }
            _ => {}
        }
        if let Some(version) = version.filter(|_| plan.alters()) {
            check_altered(version, plan)?;
            new.metadata.schema_string = schema::with_names_of(&new.metadata.schema_string, plan)?;
            new.metadata.partition_columns = plan.table().partition_by().to_vec();
        }
        let schema_string = &mut new.metadata.schema_string;
        if !plan.new_columns().is_empty() {
            *schema_string = schema::with_columns(Some(schema_string), plan.new_columns())?;
        }
        for column in plan.widened_columns() {
            *schema_string = schema::with_type_of(schema_string, column)?;
        }
        if version.is_none_or(|version| version.metadata.schema_string != *schema_string)
            && schema::has_naive_timestamp(schema_string)
        {
            new.protocol.add_feature("timestampNtz");
        }
        if mapping != Mapping::None {
            mapping::assign(&mut new.metadata, false)?;
        }
        protocol::check_known(&new.protocol, &new.metadata)?;
        protocol::check_defaults(&new.protocol, &new.metadata)?;
        if let Some(version) = version {
            let zone = &version.layout.partition_zone;
            new.rules = Rules::of(&new.protocol, &new.metadata, plan.table().columns(), zone)?.map(Arc::new);
        }
        manifests::check(&new.protocol, &new.metadata)?;
        let mut names = plan.table().columns().iter().map(|column| column.name());
        match names.find(|name| new.has_change_feed() && CHANGE_COLUMNS.contains(&name.to_lowercase().as_str())) {
            None => Ok(new),
            Some(name) => {
                Err(Error::schema("the change data feed needs this name for itself", "rename the column")
                    .in_column(name))
            }
        }
    }

    pub(crate) fn has_change_feed(&self) -> bool {
        self.protocol.has("changeDataFeed") && self.metadata.is_enabled(CHANGE_FEED)
    }
}

/// Refuses to drop, rename or retype a column that the table's own settings name.
fn check_altered(version: &Version, plan: &TablePlan) -> Result<()> {
    let Version { protocol, metadata, layout, .. } = version;
    let rules = Rules::of(protocol, metadata, layout.table.columns(), &layout.partition_zone)?;
    let (clustering, is_mapped) = (version.clustering_columns()?, layout.mapping != Mapping::None);
    let indexed = metadata.property("delta.dataSkippingStatsColumns").unwrap_or_default().to_lowercase();
    let renamed = plan.renamed_columns().iter().map(|(old, _)| old);
    for name in plan.dropped_columns().iter().chain(renamed) {
        let is_stored_alike = is_mapped && !plan.dropped_columns().contains(name);
        let is_clustered = clustering.iter().any(|path| path.first().map(String::as_str) == layout.stored_name(name));
        let is_indexed = indexed.split([',', '.']).any(|own| own.trim().trim_matches('`') == name.to_lowercase());
        let (user, remedy) = match rules.as_ref().and_then(|rules| rules.mention(name)) {
            Some(rule) => (rule, "drop that first, with Spark"),
            None if is_indexed => ("delta.dataSkippingStatsColumns", "take it out of that first"),
            None if (is_clustered || layout.is_partition(name)) && !is_stored_alike => (
                "the layout of the table's files",
                "to rename it, first give -o delta.columnMapping.mode=name to a write",
            ),
            None => continue,
        };
        return Err(Error::unsupported(format!("{user} depends on it"), remedy).in_column(name));
    }
    // Spark would compute otherwise in another type.
    let mentioned = |column: &Column| Some((rules.as_ref()?.mention(column.name())?, column.name().to_owned()));
    match plan.widened_columns().into_iter().filter(|own| !own.data_type().is_nested()).find_map(mentioned) {
        Some((rule, name)) => {
            Err(Error::unsupported(format!("{rule} depends on its type"), "drop that first, with Spark")
                .in_column(&name))
        }
        None => Ok(()),
    }
}

fn new_metadata(plan: &TablePlan) -> Result<Metadata> {
    Ok(Metadata {
        schema_string: schema::with_columns(None, plan.table().columns())?,
        partition_columns: plan.table().partition_by().to_vec(),
        configuration: Default::default(),
        other: serde_json::Map::from_iter([
            ("id".to_owned(), json!(Uuid::new_v4().to_string())),
            ("name".to_owned(), json!(Some(plan.name()).filter(|name| !name.is_empty()))),
            ("format".to_owned(), json!({"provider": "parquet", "options": {}})),
            ("createdTime".to_owned(), json!(Utc::now().timestamp_millis())),
        ]),
    })
}
