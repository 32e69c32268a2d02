//! Uploads local files to the server's own file system, KiFS.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use merge_core::kit::blocking;
use merge_core::{Error, ErrorKind, Result};
use tokio::task::spawn_blocking;
use tracing::debug;

use crate::protocol::{Client, Credential, Request, Settings, new_id};

/// The files of one load. A path on KiFS matches by prefix, so they have a folder to themselves.
pub(super) struct Upload {
    directory: String,
    folder: String,
    files: Vec<(PathBuf, String)>,
}

fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    Error::input(format!("cannot read {}: {error}", path.display()), "give the path of a file")
}

impl Upload {
    /// Checks the files, which keep their names: those of a shapefile belong together by them.
    pub(super) async fn new(paths: Vec<PathBuf>, settings: &Settings) -> Result<Self> {
        let directory = match (&settings.upload_directory, &settings.credential) {
            (Some(directory), _) => directory.clone(),
            (None, Credential::Basic { user, .. }) => format!("~{user}"),
            (None, Credential::Bearer(_)) if !paths.is_empty() => {
                let cause = "a token does not say whose home directory the files go to";
                return Err(Error::usage(cause, "give -o upload_directory=~USER"));
            }
            (None, _) => "~anonymous".to_owned(),
        };
        let mut upload = Self { folder: format!("{directory}/mergesink_{}/", new_id()), directory, files: Vec::new() };
        blocking(move || {
            for path in paths {
                File::open(&path)
                    .and_then(|mut file| file.read(&mut [0]))
                    .map_err(|error| unreadable(&path, &error))?;
                let name = format!("{}{}", upload.folder, path.file_name().unwrap_or_default().display());
                if upload.files.iter().any(|(_, other)| *other == name) {
                    return Err(Error::usage(
                        format!("two files to upload are named like {}", path.display()),
                        "rename one, or load them one after the other",
                    ));
                }
                upload.files.push((path, name));
            }
            Ok(upload)
        })
        .await
    }

    /// The path that matches them all, if there are any.
    pub(super) fn path(&self) -> Option<String> {
        (!self.files.is_empty()).then(|| format!("kifs://{}", self.folder))
    }

    /// The paths to load, whose endings tell the server how to split text. One that another matches too is left out.
    pub(super) fn paths(&self) -> Vec<String> {
        let names = || self.files.iter().map(|(_, name)| name);
        if names().any(|name| name.to_lowercase().ends_with(".shp")) {
            return self.path().into_iter().collect();
        }
        let is_matched = |name: &&String| names().any(|other| other != *name && name.starts_with(other.as_str()));
        names().filter(|name| !is_matched(name)).map(|name| format!("kifs://{name}")).collect()
    }

    pub(super) async fn send(&self, client: &Client) -> Result<()> {
        for (path, name) in &self.files {
            send_file(client, path, name).await.map_err(|error| match error.kind() {
                ErrorKind::Destination => error.with_remedy(format!(
                    "the directory {} must exist in KiFS and be writable; -o upload_directory names another",
                    self.directory
                )),
                _ => error,
            })?;
        }
        Ok(())
    }

    pub(super) async fn remove(&self, client: &Client) {
        let names: Vec<&String> = self.files.iter().map(|(_, name)| name).collect();
        let request = Request::default().texts(&names).map(&[("no_error_if_not_exists", "true")]);
        if !names.is_empty()
            && let Err(error) = client.ask("/delete/files", request).await
        {
            debug!(%error, "could not remove uploaded files");
        }
    }
}

async fn send_file(client: &Client, path: &Path, name: &str) -> Result<()> {
    let size = client.settings.part_bytes;
    let next_part = async |file: Option<File>| {
        let path = path.to_owned();
        let read = move || {
            let (file, mut part) = (file.map_or_else(|| File::open(&path), Ok)?, Vec::new());
            (&file).take(size as u64).read_to_end(&mut part).map(|_| (file, part))
        };
        spawn_blocking(read).await?.map_err(|error| unreadable(Path::new(name), &error))
    };
    let request = |data: &[&[u8]], options: &[(&str, &str)]| Request::default().texts(&[name]).texts(data).map(options);
    let (mut file, mut part) = next_part(None).await?;
    if part.len() < size {
        return client.ask("/upload/files", request(&[&part], &[])).await.map(drop);
    }
    let id = uuid::Uuid::new_v4().to_string();
    // A part must come once and in its turn, so none is repeated.
    let step = async |operation: &str, data: &[&[u8]], number: Option<&str>| {
        let mut options = vec![("multipart_operation", operation), ("multipart_upload_uuid", id.as_str())];
        options.extend(number.map(|number| ("multipart_upload_part_number", number)));
        client.send_once("/upload/files", request(data, &options)).await.map(drop)
    };
    let all_parts = async {
        step("init", &[], None).await?;
        for number in 1_u64.. {
            step("upload_part", &[&part], Some(&number.to_string())).await?;
            (file, part) = next_part(Some(file)).await?;
            if part.is_empty() {
                break;
            }
        }
        step("complete", &[], None).await
    };
    let sent = all_parts.await;
    if sent.is_err() {
        let _ = step("cancel", &[], None).await;
    }
    sent
}
