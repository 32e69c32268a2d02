//! The metadata and protocol that a table has after a write.

use chrono::Utc;
use merge_core::{Error, Result, TablePlan};
use serde_json::json;
use uuid::Uuid;

use super::manifests;
use super::version::Version;
use crate::format::{CHANGE_FEED, Mapping, Metadata, Properties, Protocol, mapping, partition, protocol, schema};

/// The columns that readers of the change data feed add to the table's.
const CHANGE_COLUMNS: [&str; 3] = ["_change_type", "_commit_version", "_commit_timestamp"];

pub(crate) struct Definition {
    pub(crate) metadata: Metadata,
    pub(crate) protocol: Protocol,
}

impl Definition {
    pub(crate) fn unchanged(version: &Version) -> Self {
        Self { metadata: version.metadata.clone(), protocol: version.protocol.clone() }
    }

    /// Fails if this writer cannot honour the result.
    pub(crate) fn new(version: Option<&Version>, plan: &TablePlan, properties: &Properties) -> Result<Self> {
        partition::check(plan.table())?;
        let mut new = match version {
            Some(version) => Self::unchanged(version),
            None => Self { metadata: new_metadata(plan)?, protocol: Protocol::plain() },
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
        protocol::check_rules(&new.protocol, &new.metadata)?;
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
