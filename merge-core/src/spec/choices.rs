//! The options that take one of a few values.

crate::declare_choice! {
    /// How incoming rows meet the table's.
    pub enum Mode as "mode" {
        /// Add every row.
        Append = "append",
        /// Make the table the batch (also: replace).
        Overwrite = "overwrite" | "replace",
        /// Replace all rows of each incoming key.
        OverwriteByKey = "overwrite-by-key",
        /// Add every row, and fail on a known key.
        Insert = "insert",
        /// Add rows of new keys only.
        InsertMissing = "insert-missing",
        /// Update known keys and add new ones (also: upsert).
        Type1 = "type-1" | "upsert",
        /// The same, and number new rows in the identity column.
        Type1Identity = "type-1-identity",
        /// Keep a history of versions (also: scd2).
        Type2 = "type-2" | "scd2",
        /// Follow the op column: i and u both add or update, and d deletes.
        Cdc = "cdc",
        /// The same, but i only adds and u only updates.
        Merge = "merge",
    }
}

crate::declare_choice! {
    /// What happens to an incoming column that the table lacks.
    #[derive(Default)]
    pub enum SchemaPolicy as "schema policy" {
        /// The write is refused.
        #[default]
        Strict = "strict",
        /// The column is dropped, and named in the report.
        Ignore = "ignore",
        /// The column is added. A type that is too narrow for the batch is widened, if that loses nothing.
        Evolve = "evolve",
        /// In an overwrite, the table gets the batch's columns in place of its own.
        Replace = "replace",
    }
}

crate::declare_choice! {
    /// How the names of the input's columns are spelt.
    #[derive(Default)]
    pub enum Names as "style of names" {
        /// As the input has them.
        #[default]
        AsGiven = "as-given",
        /// In lower case, with underscores between their words.
        Snake = "snake",
    }
}

crate::declare_choice! {
    /// What a NULL in a key means.
    #[derive(Default)]
    pub enum NullKeys as "rule for NULL keys" {
        /// The row is a bad row.
        #[default]
        Refuse = "refuse",
        /// NULL equals NULL.
        Match = "match",
    }
}

crate::declare_choice! {
    /// What a key means that is repeated in a batch without markers.
    #[derive(Default)]
    pub enum Duplicates as "rule for repeated keys" {
        /// The key is probably the wrong one, and the write is refused.
        #[default]
        Refuse = "refuse",
        /// The rows are applied one after the other.
        Allow = "allow",
    }
}

crate::declare_choice! {
    /// Which of two rows of a key wins.
    #[derive(Default)]
    pub enum Prefer as "preference" {
        /// The one with the higher sequence.
        #[default]
        Higher = "higher",
        /// The one with the lower sequence.
        Lower = "lower",
    }
}

crate::declare_choice! {
    /// What happens to a row that cannot be read, or has a value that does not fit.
    #[derive(Default)]
    pub enum OnError as "rule for bad rows" {
        /// The write fails.
        #[default]
        Abort = "abort",
        /// The row is set aside as a [`Reject`](crate::Reject).
        Skip = "skip" | "ignore-bad-records",
        /// A bad cell becomes NULL if its column allows that and is no key. Otherwise the row is set aside.
        Permissive = "permissive",
    }
}

crate::declare_choice! {
    /// What stands between the whole part and the fraction of a number in untyped text.
    pub enum DecimalMark as "decimal mark" {
        /// As in `1,234.5`.
        Point = "point" | "." | "dot",
        /// As in `1.234,5`.
        Comma = "comma" | ",",
    }
}

crate::declare_choice! {
    /// How text spells the values of a binary column.
    pub enum ByteSpelling as "spelling of bytes" {
        /// Two hexadecimal digits for each byte, perhaps after `\x` or `0x`.
        Hex = "hex",
        /// Base 64.
        Base64 = "base64",
        /// The text's own bytes in UTF-8.
        Text = "text",
    }
}
