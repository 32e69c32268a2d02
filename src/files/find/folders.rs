//! The values that a file has by its `key=value` folders, as Hive and Spark write them.

use std::path::Path;

use merge_core::{Error, Result};
use percent_encoding::percent_decode_str;

use super::found::{Found, Place};

/// One such folder.
pub(crate) struct FolderValue {
    pub(crate) name: String,
    pub(crate) value: Option<String>,
    /// Whether it is part of the path that was named, and not below that.
    pub(crate) is_named: bool,
}

/// Whether the path is, or leads through, such a folder.
pub(crate) fn has_folder_values(path: &Path) -> bool {
    std::path::absolute(path).is_ok_and(|path| path.to_string_lossy().contains('='))
}

impl Found {
    /// Those below the folder that was named, and the run of them that it ends in.
    pub(crate) fn folder_values(&self) -> Result<Vec<FolderValue>> {
        let whole = match &self.place {
            Place::File(path) => std::path::absolute(path).unwrap_or_else(|_| path.clone()),
            Place::Object(..) => self.name.as_str().into(),
            Place::Pipe(_) | Place::Memory(_) => return Ok(Vec::new()),
        };
        let below = self.relative.matches('/').count();
        let folders = whole.parent().into_iter().flat_map(Path::iter).rev().map(|name| name.as_encoded_bytes());
        let folders = folders.enumerate().take_while(|(nth, name)| *nth < below || name.contains(&b'='));
        let mut values = Vec::new();
        for (nth, folder) in folders {
            let not_text =
                |_| Error::input(format!("{}: a folder's name is not UTF-8", self.name), "rename the folder");
            let Some((name, value)) = str::from_utf8(folder).map_err(not_text)?.split_once('=') else { continue };
            let decoded = |text| percent_decode_str(text).decode_utf8().map(String::from).map_err(not_text);
            let value = (value != "__HIVE_DEFAULT_PARTITION__").then(|| decoded(value)).transpose()?;
            values.insert(0, FolderValue { name: decoded(name)?, value, is_named: nth >= below });
        }
        Ok(values)
    }
}
