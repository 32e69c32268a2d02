//! A table as its destination describes it: enough to cast values so that none is changed when stored.

use std::sync::Arc;

use arrow::array::Array;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::rules::RowRules;

/// One column of a table.
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct Column {
    pub(crate) field: Field,
    max_length: Option<usize>,
    fraction_digits: Option<u8>,
    padded: bool,
    numbered: bool,
    computed: bool,
    checked: bool,
    has_default: bool,
    respelt: bool,
    parsed: bool,
    pub(crate) takes_booleans: bool,
    pub(crate) takes_currency: bool,
    takes_extremes: Uncompared<bool>,
    pub(crate) sort_key: Uncompared<Option<SortKey>>,
    pub(crate) time_zone: Uncompared<Option<Arc<str>>>,
    pub(crate) rule: Option<Rule>,
    pub(crate) key_size: Option<usize>,
}

/// A limit that only the destination knows.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rule {
    pub(crate) why: &'static str,
    pub(crate) first_misfit: fn(&Column, &dyn Array) -> Option<usize>,
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.why == other.why
    }
}

type SortKey = fn(&str) -> String;

/// A fact that does not make two columns differ, so that it never counts as a change to the table.
#[derive(Debug, Clone, Default)]
pub(crate) struct Uncompared<T>(pub(crate) T);

impl<T> PartialEq for Uncompared<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Column {
    /// A column that holds every value of the field's type. Values are cast to that type.
    pub fn new(field: Field) -> Self {
        Self {
            field,
            max_length: None,
            fraction_digits: None,
            padded: false,
            numbered: false,
            computed: false,
            checked: false,
            has_default: false,
            respelt: false,
            parsed: false,
            takes_booleans: false,
            takes_currency: false,
            takes_extremes: Uncompared(false),
            sort_key: Uncompared(None),
            time_zone: Uncompared(None),
            rule: None,
            key_size: None,
        }
    }

    /// Limits text to so many characters, and binary values to so many bytes.
    pub fn with_max_length(mut self, length: usize) -> Self {
        self.max_length = Some(length);
        self
    }

    /// Has text filled up with spaces to its [length](Self::with_max_length), as in Spark's `char`.
    pub fn padded(mut self) -> Self {
        self.padded = true;
        self
    }

    /// The length of a [padded](Self::padded) column.
    pub fn padded_length(&self) -> Option<usize> {
        self.max_length.filter(|_| self.padded)
    }

    /// Limits times and timestamps to so many digits after the second.
    pub fn with_fraction_digits(mut self, digits: u8) -> Self {
        self.fraction_digits = Some(digits);
        self
    }

    /// Limits values by a rule of the destination's own. `first_misfit` gets values of the column's type, and finds
    /// the first that is a bad row. `why` follows that value in the message, as in "is no UUID".
    pub fn with_rule(mut self, why: &'static str, first_misfit: fn(&Self, &dyn Array) -> Option<usize>) -> Self {
        self.rule = Some(Rule { why, first_misfit });
        self
    }

    /// Marks a column that the destination numbers itself when an insert leaves it out.
    pub fn numbered(mut self) -> Self {
        self.numbered = true;
        self
    }

    /// Marks a column that the destination computes from others, and that cannot be written.
    pub fn computed(mut self) -> Self {
        self.computed = true;
        self
    }

    /// Marks a [computed](Self::computed) column that an input may bring, since the table's rules check its values.
    pub fn checked(mut self) -> Self {
        (self.computed, self.checked) = (true, true);
        self
    }

    pub(crate) fn is_checked(&self) -> bool {
        self.checked
    }

    /// Says whether the column gets a value other than NULL when an insert leaves it out.
    pub fn with_default(mut self, has_default: bool) -> Self {
        self.has_default = has_default;
        self
    }

    /// Marks a text column of JSON, UUIDs or numbers, which the destination spells its own way.
    /// A history then takes only another meaning for a change, not another spelling.
    pub fn respelt(mut self) -> Self {
        self.respelt = true;
        self
    }

    /// Marks a column of text, or of lists of it, that the destination parses as a type of its own. Core has it
    /// [check and respell](crate::Destination::parse) the values first. Without a sort key, they cannot be a sequence.
    pub fn parsed(mut self) -> Self {
        self.parsed = true;
        self
    }

    /// Has a text column's values compare as the texts that `sort_key` makes of them.
    pub fn with_sort_key(mut self, sort_key: fn(&str) -> String) -> Self {
        self.sort_key = Uncompared(Some(sort_key));
        self
    }

    /// Names the zone of the times that come without one, such as `Europe/Oslo` or `+02:00`. The default is UTC.
    pub fn with_time_zone(mut self, zone: &str) -> Self {
        self.time_zone = Uncompared(Some(zone.into()));
        self
    }

    /// Lets an integer column take `true` and `false` for 1 and 0.
    pub fn taking_booleans(mut self) -> Self {
        self.takes_booleans = true;
        self
    }

    /// Lets a decimal column take amounts with a currency's sign, such as `$1,200.50`.
    pub fn taking_currency(mut self) -> Self {
        self.takes_currency = true;
        self
    }

    /// Lets a date or a timestamp be `infinity` or `-infinity`, which come as the type's largest value and its negative.
    /// Lets a time be negative, or 24 hours and more.
    pub fn taking_extremes(mut self) -> Self {
        self.takes_extremes = Uncompared(true);
        self
    }

    /// See [`taking_extremes`](Self::taking_extremes).
    pub fn takes_extremes(&self) -> bool {
        self.takes_extremes.0
    }

    /// The same column with another type.
    pub fn with_data_type(mut self, data_type: DataType) -> Self {
        self.field.set_data_type(data_type);
        self
    }

    /// The same column with other metadata in its field.
    #[doc(hidden)]
    pub fn with_metadata(mut self, metadata: std::collections::HashMap<String, String>) -> Self {
        self.field.set_metadata(metadata);
        self
    }

    /// The name, type and nullability.
    pub fn field(&self) -> &Field {
        &self.field
    }

    /// The name, as the table spells it.
    pub fn name(&self) -> &str {
        self.field.name()
    }

    /// The type that values are cast to.
    pub fn data_type(&self) -> &DataType {
        self.field.data_type()
    }

    /// See [`with_max_length`](Self::with_max_length).
    pub fn max_length(&self) -> Option<usize> {
        self.max_length
    }

    /// See [`with_fraction_digits`](Self::with_fraction_digits).
    pub fn fraction_digits(&self) -> Option<u8> {
        self.fraction_digits
    }

    /// See [`numbered`](Self::numbered).
    pub fn is_numbered(&self) -> bool {
        self.numbered
    }

    /// See [`with_default`](Self::with_default).
    pub fn has_default(&self) -> bool {
        self.has_default
    }

    /// See [`computed`](Self::computed).
    pub fn is_computed(&self) -> bool {
        self.computed
    }

    /// For a column that is wanted in a new table's key, the number of columns in that key. An index may limit their
    /// lengths. Only [`Destination::new_column`](crate::Destination::new_column) sees it.
    pub fn key_size(&self) -> Option<usize> {
        self.key_size
    }

    pub(crate) fn rename(&mut self, name: String) {
        self.field.set_name(name);
    }

    /// See [`respelt`](Self::respelt).
    pub fn is_respelt(&self) -> bool {
        self.respelt
    }

    /// See [`with_rule`](Self::with_rule).
    pub fn has_rule(&self) -> bool {
        self.rule.is_some()
    }

    /// See [`parsed`](Self::parsed).
    pub fn is_parsed(&self) -> bool {
        self.parsed
    }

    /// The type of a list's items, or else the column's own.
    pub fn item_type(&self) -> &DataType {
        if let DataType::List(item) = self.data_type() { item.data_type() } else { self.data_type() }
    }

    /// The field as it appears in change sets, where a delete leaves any column NULL.
    pub(crate) fn nullable_field(&self) -> Field {
        Field::new(self.name(), self.data_type().clone(), true)
    }
}

/// A table's columns and layout.
#[derive(Debug, Clone, PartialEq, Default)]
#[must_use]
pub struct Table {
    pub(crate) columns: Vec<Column>,
    pub(crate) partition_by: Vec<String>,
    pub(crate) rules: Uncompared<Option<Arc<dyn RowRules>>>,
}

impl Table {
    /// A table of these columns.
    pub fn new(columns: Vec<Column>) -> Self {
        Self { columns, ..Self::default() }
    }

    /// A table whose columns hold every value of the schema's types.
    pub fn from_schema(schema: &Schema) -> Self {
        Self::new(schema.fields().iter().map(|field| Column::new(field.as_ref().clone())).collect())
    }

    /// The same table, partitioned by these columns.
    pub fn partitioned_by(mut self, columns: Vec<String>) -> Self {
        self.partition_by = columns;
        self
    }

    /// The same table, with rules for its rows.
    #[doc(hidden)]
    pub fn with_rules(self, rules: Arc<dyn RowRules>) -> Self {
        Self { rules: Uncompared(Some(rules)), ..self }
    }

    /// The columns, in the table's order.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The column of exactly this name.
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name() == name)
    }

    /// The partition columns.
    pub fn partition_by(&self) -> &[String] {
        &self.partition_by
    }

    /// The columns as an Arrow schema.
    pub fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(self.columns.iter().map(|column| column.field.clone()).collect::<Vec<_>>()))
    }

    /// The same, with NULL allowed in every column.
    pub(crate) fn nullable_schema(&self) -> SchemaRef {
        Arc::new(Schema::new(self.columns.iter().map(Column::nullable_field).collect::<Vec<_>>()))
    }

    pub(crate) fn names(&self) -> Vec<&str> {
        self.columns.iter().map(Column::name).collect()
    }
}
