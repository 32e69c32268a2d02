//! What a destination can do, as data. The driver refuses the rest, and the conformance suite
//! selects its cases from the same declaration.

use arrow::datatypes::{DataType, Fields};
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::error::{Error, Result};
use super::limits::Limits;

/// What a failed write can leave behind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Atomicity {
    /// All tables of a write change together, or none does.
    WholeWrite,
    /// Each table changes wholly or not at all. The error names the tables that did.
    PerTable,
    /// Rows are committed batch by batch, because the user asked for that. The error says how far the write got.
    PerBatch,
    /// Readers may see part of a write, but one that was cut short is finished before any other.
    ///
    /// Core then resolves each keyed change set against the stored rows, so that it is safe to apply twice. A
    /// [`Delete`](crate::Action::Delete) comes first. An [`Upsert`](crate::Action::Upsert) has whole rows, maybe
    /// several for a key, which replace all rows of that key. Core counts both, and the session counts only
    /// appends and clearing. It needs [`Feature::StoredRows`].
    Convergent,
}

/// Something that not every destination offers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Feature {
    /// Batch ids are stored with the data.
    BatchIds,
    /// A session can read stored rows, which history and generated identities need.
    StoredRows,
    /// Columns can be added to an existing table.
    AddColumns,
    /// Tables can be partitioned.
    Partitions,
    /// Keys may hold NULL.
    NullKeys,
    /// A session can read all stored rows, and store a second batch id.
    Snapshots,
    /// A column can get more room for the same kind of value: a larger integer, more whole digits, longer text.
    WidenColumns,
    /// A column can get any type that keeps its values, such as a decimal with more digits after the point.
    RetypeColumns,
}

impl Feature {
    /// Every feature of this version.
    pub const ALL: &[Self] = Self::VARIANTS;

    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::BatchIds => "store batch ids",
            Self::StoredRows => "read stored rows, as history, identities, sequences and partial rows need",
            Self::AddColumns => "add columns to a table",
            Self::Partitions => "partition tables",
            Self::NullKeys => "match NULL keys",
            Self::Snapshots => "list the keys that a batch lacks",
            Self::WidenColumns => "widen columns",
            Self::RetypeColumns => "change a column's scale or kind of type",
        }
    }
}

/// A family of Arrow types that a destination can create columns for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ValueType {
    /// True and false.
    Boolean,
    /// Signed integers of up to 64 bits, and unsigned ones of up to 32.
    Integer,
    /// Unsigned integers of 64 bits.
    UnsignedLong,
    /// Finite floating-point numbers.
    Float,
    /// NaN and the infinities.
    NonFiniteFloat,
    /// Decimals of up to 38 digits.
    Decimal,
    /// Text.
    Text,
    /// Bytes.
    Binary,
    /// Dates of the years 1 to 9999.
    Date,
    /// Times of day, to the microsecond.
    Time,
    /// Instants of the years 1 to 9999, to the microsecond.
    Timestamp,
    /// Dates with a time of day and no zone, likewise.
    NaiveTimestamp,
    /// Lists.
    List,
    /// Structs.
    Struct,
    /// Maps.
    Map,
}

impl ValueType {
    /// Every family of this version.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The family of a plain type, such as `cast::plain_type` gives.
    pub(crate) fn of(data_type: &DataType) -> Option<Self> {
        Some(match data_type {
            DataType::Boolean => Self::Boolean,
            DataType::UInt64 => Self::UnsignedLong,
            integer if integer.is_integer() => Self::Integer,
            DataType::Float32 | DataType::Float64 => Self::Float,
            DataType::Decimal128(..) => Self::Decimal,
            DataType::Utf8 => Self::Text,
            DataType::Binary => Self::Binary,
            DataType::Date32 => Self::Date,
            DataType::Time64(_) => Self::Time,
            DataType::Timestamp(_, Some(_)) => Self::Timestamp,
            DataType::Timestamp(_, None) => Self::NaiveTimestamp,
            DataType::List(_) => Self::List,
            DataType::Struct(_) => Self::Struct,
            DataType::Map(..) => Self::Map,
            _ => return None,
        })
    }
}

/// A destination's declaration of what it can do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Capabilities {
    atomicity: Atomicity,
    features: Vec<Feature>,
    types: Vec<ValueType>,
    #[serde(default)]
    folds_names: bool,
    #[serde(default)]
    limits: Limits,
    #[serde(default)]
    keeps_record: bool,
    #[serde(default)]
    keeps_versions: bool,
    #[serde(default)]
    takes_steps: bool,
    #[serde(default)]
    alterations: Option<Alterations>,
}

/// When a destination drops and renames columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Alterations {
    /// At once, so that they stay if the write fails.
    BeforeCommit,
    /// In the commit of the rows.
    WithCommit,
}

impl Capabilities {
    /// A declaration of no feature and no type.
    pub fn new(atomicity: Atomicity) -> Self {
        Self {
            atomicity,
            features: Vec::new(),
            types: Vec::new(),
            folds_names: false,
            limits: Limits::default(),
            keeps_record: false,
            keeps_versions: false,
            takes_steps: false,
            alterations: None,
        }
    }

    /// Declares features.
    pub fn with_features(mut self, features: impl IntoIterator<Item = Feature>) -> Self {
        self.features.extend(features);
        self
    }

    /// Declares types.
    pub fn with_types(mut self, types: impl IntoIterator<Item = ValueType>) -> Self {
        self.types.extend(types);
        self
    }

    /// Declares that a name without double quotes means its upper case: see [`Name::folded`](crate::Name::folded).
    pub fn with_folded_names(mut self) -> Self {
        self.folds_names = true;
        self
    }

    /// Declares where types and names stop short of the usual ones.
    pub fn with_limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Declares that each table has a record: see [`Destination::read_record`](crate::Destination::read_record).
    pub fn with_record(mut self) -> Self {
        self.keeps_record = true;
        self
    }

    /// See [`with_record`](Self::with_record).
    pub fn keeps_record(&self) -> bool {
        self.keeps_record
    }

    /// Declares that a table's earlier versions can be read: see [`Destination::read_past`](crate::Destination::read_past).
    pub fn with_versions(mut self) -> Self {
        self.keeps_versions = true;
        self
    }

    /// See [`with_versions`](Self::with_versions).
    pub fn keeps_versions(&self) -> bool {
        self.keeps_versions
    }

    /// Declares that a write can be applied in [`Steps`](crate::Steps). Core tries that after a
    /// [violation](crate::Error::violation), and where rows change their key. It needs [`Feature::StoredRows`].
    pub fn with_steps(mut self) -> Self {
        self.takes_steps = true;
        self
    }

    /// See [`with_steps`](Self::with_steps).
    pub fn takes_steps(&self) -> bool {
        self.takes_steps
    }

    /// Declares that a plan may [drop](crate::TablePlan::dropped_columns) and rename columns.
    pub fn with_alterations(mut self, when: Alterations) -> Self {
        self.alterations = Some(when);
        self
    }

    /// See [`with_alterations`](Self::with_alterations).
    pub fn alterations(&self) -> Option<Alterations> {
        self.alterations
    }

    /// See [`with_limits`](Self::with_limits).
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// See [`with_folded_names`](Self::with_folded_names).
    pub fn folds_names(&self) -> bool {
        self.folds_names
    }

    /// What a failed write can leave behind.
    pub fn atomicity(&self) -> Atomicity {
        self.atomicity
    }

    /// Whether the feature is declared.
    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    /// Whether the family of types is declared.
    pub fn stores(&self, value_type: ValueType) -> bool {
        self.types.contains(&value_type)
    }

    /// Those of a stand-in that only pretends to commit.
    pub(crate) fn in_rehearsal(self) -> Self {
        Self { atomicity: Atomicity::WholeWrite, takes_steps: false, ..self }
    }

    /// Refuses a write that needs an undeclared feature.
    pub(crate) fn require(&self, feature: Feature) -> Result<()> {
        if self.has(feature) {
            return Ok(());
        }
        let example = match feature {
            Feature::BatchIds => ", such as --batch-id or a stream from a folder",
            Feature::Snapshots => ", such as --delete-missing",
            _ => "",
        };
        Err(Error::unsupported(
            format!("the destination cannot {}", feature.describe()),
            format!("leave out the option that needs it{example}"),
        ))
    }

    /// Whether a column can be created for a plain type, and for all types inside it.
    pub(crate) fn can_create(&self, data_type: &DataType) -> bool {
        let can_create_all = |fields: &Fields| fields.iter().all(|field| self.can_create(field.data_type()));
        ValueType::of(data_type).is_some_and(|family| self.stores(family))
            && match data_type {
                DataType::List(item) => self.can_create(item.data_type()),
                DataType::Struct(members) => can_create_all(members),
                DataType::Map(entries, _) => {
                    matches!(entries.data_type(), DataType::Struct(pair) if can_create_all(pair))
                }
                _ => true,
            }
    }
}
