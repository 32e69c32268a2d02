//! Where to log in, and as whom: the URL, the options, `connections.toml` and the environment.

mod connections_file;
mod credential;
mod layer;
mod settings;

pub(crate) use self::settings::Settings;
