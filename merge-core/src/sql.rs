//! The facts that a connector gives about a SQL database. The unstable [`kit::sql`](crate::kit::sql) renders statements
//! from them.

pub use crate::kit::sql::{Dialect, JoinSyntax};
