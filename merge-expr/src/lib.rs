//! SQL expressions over the rows of a write, with DataFusion's parser and functions.
//!
//! An expression fails row by row. Overflow, a division by zero and a value that a cast would change are faults of their
//! own rows, and count only where the result depends on them.
//!
//! ```
//! use merge_core::{Memory, Sink};
//!
//! let sink = Sink::new(Memory::new()).with_language(merge_expr::Sql);
//! ```

mod arithmetic;
mod build;
mod call;
mod convert;
mod evaluate;
mod language;
mod logic;
mod node;
mod parse;
mod spark;
mod unify;
mod value;

pub use self::language::{SparkSql, Sql};
