//! The connectors that URLs are opened with, and what each adds to jobs and to the command.

mod paths;
mod registry;
mod schemes;

pub(crate) use self::paths::check_is_path;
pub(crate) use self::registry::AtUrl;
pub use self::registry::{Answer, Connectors, Options};
pub(crate) use self::schemes::{is_delta, scheme};
