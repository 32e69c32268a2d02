//! A folder or a cloud prefix, as users spell it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use merge_core::{Error, Result};
use url::Url;

use super::backend::Storage;
use super::local::{Folder, absolute};
use super::prefix::{Bucket, Prefix};

/// Where tables are.
#[derive(Debug, Clone, PartialEq, Eq, Hash, derive_more::Display)]
pub enum Place {
    /// An absolute path.
    #[display("{}", _0.display())]
    Local(PathBuf),
    /// A prefix in a cloud store.
    #[display("{bucket}/{path}")]
    Cloud {
        /// The URL of the bucket.
        bucket: String,
        /// The rest, without a slash at either end.
        path: String,
    },
}

impl Place {
    /// A cloud URL, a `file:` URL or a path.
    pub fn parse(text: &str) -> Result<Self> {
        let Some((bucket, path)) = merge_cloud::split(text) else { return Self::parse_local(text) };
        // Messages show the URL, which must therefore hold no key or signature.
        if bucket.split_once("://").is_none_or(|(_, name)| name.is_empty() || name.contains([':', '?']))
            || path.contains('?')
        {
            return Err(Error::usage(
                "a cloud URL has a bucket and a path, and nothing else",
                "give credentials and endpoints as options, or in the environment",
            ));
        }
        Ok(Self::Cloud { bucket: bucket.to_owned(), path: path.to_owned() })
    }

    fn parse_local(text: &str) -> Result<Self> {
        // One letter is a drive on Windows.
        let is_url = |url: &Url| url.scheme().len() > 1 && !url.cannot_be_a_base();
        let Some(url) = Url::parse(text).ok().filter(is_url) else { return Self::local(Path::new(text)) };
        let folder =
            url.to_file_path().ok().filter(|_| url.scheme() == "file" && url.query().or(url.fragment()).is_none());
        Self::local(&folder.ok_or_else(|| {
            let cause = format!("a table cannot be at that {}: URL", url.scheme());
            Error::usage(cause, "give a path, or file:///, s3://, az:// or gs://")
        })?)
    }

    /// A folder, which need not exist.
    pub fn local(folder: &Path) -> Result<Self> {
        absolute(folder).map(Self::Local)
    }

    /// The storage of a table that is here, and has its own files in `log_folder`. `open_bucket` gets a bucket's URL.
    pub fn open(
        &self,
        log_folder: &'static str,
        open_bucket: impl FnOnce(&str) -> Result<Arc<Bucket>>,
    ) -> Result<Arc<dyn Storage>> {
        Ok(match self {
            Self::Local(folder) => Arc::new(Folder::new(folder.clone(), log_folder)),
            Self::Cloud { bucket, path } => Arc::new(Prefix::new(open_bucket(bucket)?, path, log_folder)?),
        })
    }

    /// The place below it of this name.
    #[must_use]
    pub fn join(self, name: &str) -> Self {
        match self {
            Self::Local(folder) => Self::Local(folder.join(name)),
            Self::Cloud { bucket, path } if path.is_empty() => Self::Cloud { bucket, path: name.to_owned() },
            Self::Cloud { bucket, path } => Self::Cloud { bucket, path: format!("{path}/{name}") },
        }
    }

    /// Whether one is the other, or inside it.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (own, other) = (PathBuf::from(self.to_string()), PathBuf::from(other.to_string()));
        own.starts_with(&other) || other.starts_with(own)
    }
}

/// The folder for one part of a table's name. A name is text, and must not be able to lead out of the root. `/` becomes
/// `_x2F_`, and so on.
pub fn folder_name(name: &str) -> String {
    let is_special =
        |character: char| character.is_ascii_control() || "/\\:%".contains(character) || matches!(name, "." | "..");
    let escape = |character: char| {
        if is_special(character) { format!("_x{:02X}_", u32::from(character)) } else { character.to_string() }
    };
    name.chars().map(escape).collect()
}
