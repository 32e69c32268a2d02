//! Uploads local files to the server's own file system, KiFS.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use merge_core::kit::blocking;
use merge_core::{Error, Result};
use tokio::task::spawn_blocking;
use tracing::debug;

use crate::protocol::{Client, Request, new_id};

const DIRECTORY: &str = "mergesink";

/// The files of one load. A path on KiFS matches by prefix, so they have a folder to themselves.
pub(super) struct Upload {
    folder: String,
    files: Vec<(PathBuf, String)>,
}

fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    Error::input(format!("cannot read {}: {error}", path.display()), "give the path of a file")
}

impl Upload {
    /// Checks the files, which keep their names: those of a shapefile belong together by them.
    pub(super) async fn new(paths: Vec<PathBuf>) -> Result<Self> {
        let mut upload = Self { folder: format!("{DIRECTORY}/{}/", new_id()), files: Vec::new() };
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

    pub(super) async fn send(&self, client: &Client) -> Result<()> {
        if !self.files.is_empty() {
            client
                .ask("/create/directory", Request::default().text(DIRECTORY).map(&[("no_error_if_exists", "true")]))
                .await?;
        }
        for (path, name) in &self.files {
            send_file(client, path, name).await?;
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
