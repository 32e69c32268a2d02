//! Helpers that this project's own connectors and command share.
//!
//! **Unstable.** Anything here may change or go in any release.

mod secret_file;
#[cfg(feature = "sql")]
pub mod sql;

pub use self::secret_file::read_secret;
pub use crate::cast::cast_exactly;
pub use crate::contract::{has_stray_password, redact, redact_reply};
pub use crate::destinations::{backoff, blocking, map_blocking, stream_of};
pub use crate::input::own_bytes;
pub use crate::record::{decode, encode, file_key};
pub use crate::spec::{Declaration, Declared, Entry, Kind, OptionType, Reach};
pub use crate::{declare_choice, declare_options};
