//! Reads a named connection from the `connections.toml` or `config.toml` that Snowflake's own tools use.

use std::path::{Path, PathBuf};

use merge_core::{Error, Result};
use toml::{Table, Value};

use super::layer::Layer;

/// The connection of this name, else the default one. Settings that only other tools know are passed over.
pub(crate) fn read(name: Option<&str>, variable: &dyn Fn(&str) -> Option<String>) -> Result<Layer> {
    let folder = folder(variable);
    let config = parse(&folder.join("config.toml"))?.unwrap_or_default();
    let in_config = || config.get("connections").and_then(Value::as_table).cloned();
    let connections = parse(&folder.join("connections.toml"))?.or_else(in_config).ok_or_else(|| {
        Error::usage(
            format!("no account is named, or a connection is, and {} has no connections.toml", folder.display()),
            "give snowflake://ACCOUNT, or point SNOWFLAKE_HOME at the file's folder",
        )
    })?;
    let default = [&config, &connections].into_iter().find_map(|file| file.get("default_connection_name")?.as_str());
    let name = name.map(str::to_owned).or_else(|| variable("SNOWFLAKE_DEFAULT_CONNECTION_NAME"));
    let name = name.as_deref().or(default).unwrap_or("default");
    let known = connections.iter().filter(|(_, value)| value.is_table()).map(|(name, _)| name.as_str());
    let connection = connections.get(name).and_then(Value::as_table);
    let mut layer = Layer::default();
    for (key, value) in connection.ok_or_else(|| Error::unknown_name("Snowflake connection", name, known))? {
        layer.set(key, &value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    }
    Ok(layer)
}

fn folder(variable: &dyn Fn(&str) -> Option<String>) -> PathBuf {
    let home = std::env::home_dir().unwrap_or_default();
    if let Some(own) = variable("SNOWFLAKE_HOME") {
        return expand_home(&own);
    }
    let platform = match std::env::consts::OS {
        "macos" => home.join("Library/Application Support"),
        "windows" => home.join("AppData/Local"),
        _ => variable("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from),
    };
    Some(home.join(".snowflake")).filter(|usual| usual.exists()).unwrap_or_else(|| platform.join("snowflake"))
}

pub(crate) fn expand_home(path: &str) -> PathBuf {
    path.strip_prefix("~/").zip(std::env::home_dir()).map_or_else(|| path.into(), |(rest, home)| home.join(rest))
}

fn parse(path: &Path) -> Result<Option<Table>> {
    let text = match std::fs::read_to_string(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        Err(error) => {
            return Err(Error::usage(
                format!("cannot read {}: {error}", path.display()),
                "save it as UTF-8, readable to you",
            ));
        }
        Ok(text) => text,
    };
    #[cfg(unix)]
    check_permissions(path)?;
    // The parser's own message quotes the line, which may hold a password.
    text.parse().map(Some).map_err(|error: toml::de::Error| {
        let line =
            text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|byte| *byte == b'\n').count() + 1;
        Error::usage(format!("{} line {line} is not TOML: {}", path.display(), error.message()), "correct it")
    })
}

/// Refuses a file that other users can change. Whoever can write the file can send the credentials elsewhere.
#[cfg(unix)]
fn check_permissions(path: &Path) -> Result<()> {
    use std::os::unix::fs::PermissionsExt;
    let mode = std::fs::metadata(path).map_or(0, |metadata| metadata.permissions().mode());
    if mode & 0o022 != 0 {
        return Err(Error::usage(format!("other users can change {}", path.display()), "run chmod 600 on it"));
    }
    if mode & 0o044 != 0 {
        tracing::warn!("other users can read {}; run chmod 600 on it", path.display());
    }
    Ok(())
}
