//! The options that take one of a few values.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// Defines an option with a fixed set of values, spelt the same in flags, job files and serde.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident, $what:literal {
        $($(#[$variant_doc:meta])* $variant:ident = $spelling:literal $(| $alias:literal)*,)+
    }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $spelling)] $variant,)+
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                match text.to_lowercase().replace('_', "-").as_str() {
                    $($spelling $(| $alias)* => Ok(Self::$variant),)+
                    _ => Err(Error::unknown_name($what, text, [$($spelling $(, $alias)*),+])),
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;

            fn try_from(text: String) -> Result<Self> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => $spelling,)+ })
            }
        }
    };
}

choice! {
    /// How incoming rows meet the table's.
    Mode, "mode" {
        /// Every row is added.
        Append = "append",
        /// The table becomes the batch.
        Overwrite = "overwrite" | "replace",
        /// The rows of each incoming key are replaced by the batch's. Keys may repeat.
        OverwriteByKey = "overwrite-by-key",
        /// Every row is added, and a key that the table has already fails the write.
        Insert = "insert",
        /// Rows of new keys are added, and the others left alone.
        InsertMissing = "insert-missing",
        /// Rows of known keys are updated, and the others added.
        Type1 = "type-1" | "upsert",
        /// Type 1, with an identity column that is numbered on insert and never updated.
        Type1Identity = "type-1-identity",
        /// A change closes the key's current version and opens a new one.
        Type2 = "type-2" | "scd2",
        /// A change feed. The markers `i` and `u` both add or update, `d` deletes, and any other makes a bad row.
        Cdc = "cdc",
        /// The clauses of a SQL MERGE: `i` only adds, `u` only updates and `d` deletes. A row that fits none of them
        /// is passed over and counted.
        Merge = "merge",
    }
}

choice! {
    /// What happens to an incoming column that the table lacks.
    #[derive(Default)]
    SchemaPolicy, "schema policy" {
        /// The write is refused.
        #[default]
        Strict = "strict",
        /// The column is dropped, and named in the report.
        Ignore = "ignore",
        /// The column is added. A type that is too narrow for the batch is widened, if that loses nothing.
        Evolve = "evolve",
    }
}

choice! {
    /// What a NULL in a key means.
    #[derive(Default)]
    NullKeys, "rule for NULL keys" {
        /// The row is a bad row.
        #[default]
        Refuse = "refuse",
        /// NULL equals NULL.
        Match = "match",
    }
}

choice! {
    /// What a key means that is repeated in a batch without markers.
    #[derive(Default)]
    Duplicates, "rule for repeated keys" {
        /// The key is probably the wrong one, and the write is refused.
        #[default]
        Refuse = "refuse",
        /// The rows are applied one after the other.
        Allow = "allow",
    }
}

choice! {
    /// Which of two rows of a key wins.
    #[derive(Default)]
    Prefer, "preference" {
        /// The one with the higher sequence.
        #[default]
        Higher = "higher",
        /// The one with the lower sequence.
        Lower = "lower",
    }
}

choice! {
    /// What happens to a row that cannot be read, or has a value that does not fit.
    #[derive(Default)]
    OnError, "rule for bad rows" {
        /// The write fails.
        #[default]
        Abort = "abort",
        /// The row is set aside as a [`Reject`](crate::Reject).
        Skip = "skip" | "ignore-bad-records",
        /// A bad cell becomes NULL if its column allows that and is no key. Otherwise the row is set aside.
        Permissive = "permissive",
    }
}

choice! {
    /// What stands between the whole part and the fraction of a number in untyped text.
    DecimalMark, "decimal mark" {
        /// As in `1,234.5`.
        Point = "point" | "." | "dot",
        /// As in `1.234,5`.
        Comma = "comma" | ",",
    }
}
