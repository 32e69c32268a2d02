//! Uploads a file while it is written: in one request if it stays small, and otherwise in parts.

use std::collections::VecDeque;
use std::io::{self, Write};

use futures::TryFutureExt;
use merge_core::Result;
use object_store::{MultipartUpload, ObjectStoreExt};

use super::backend::{NewFile, Pending};
use super::prefix::Prefix;
use super::runtime::{start, wait};

/// Some stores want all parts but the last of one size.
const PART_BYTES: usize = 8 << 20;
const PARTS_AT_ONCE: usize = 4;

/// An object that is being uploaded. Dropping it unfinished discards its parts, which a store would otherwise keep,
/// unlisted, and charge for.
pub(super) struct Upload {
    object: Prefix,
    buffer: Vec<u8>,
    parts: Option<Box<dyn MultipartUpload>>,
    sending: VecDeque<Pending>,
}

impl Upload {
    pub(super) fn new(object: Prefix) -> Self {
        Self { object, buffer: Vec::new(), parts: None, sending: VecDeque::new() }
    }

    pub(super) fn add(&mut self, mut bytes: &[u8]) -> Result<()> {
        while let Some(filling) = bytes.split_off(..PART_BYTES - self.buffer.len()) {
            self.buffer.extend(filling);
            self.send_part()?;
        }
        self.buffer.extend(bytes);
        Ok(())
    }

    fn send_part(&mut self) -> Result<()> {
        let (object, own) = (self.object.clone(), self.object.clone());
        let parts = match &mut self.parts {
            Some(parts) => parts,
            none => none.insert(wait(async move {
                own.store().put_multipart(&own.path).await.map_err(|error| own.failed("upload", &error))
            })?),
        };
        let part = parts.put_part(std::mem::take(&mut self.buffer).into());
        self.sending.push_back(Box::new(start(part.map_err(move |error| object.failed("upload", &error)))));
        self.wait_until_left(PARTS_AT_ONCE)
    }

    fn complete(&mut self) -> Result<()> {
        if self.parts.is_some() && !self.buffer.is_empty() {
            self.send_part()?;
        }
        self.wait_until_left(0)?;
        let (object, parts, contents) = (self.object.clone(), self.parts.take(), std::mem::take(&mut self.buffer));
        wait(async move {
            let finished = match parts {
                None => object.store().put(&object.path, contents.into()).await,
                Some(mut parts) => {
                    let completed = parts.complete().await;
                    if completed.is_err() {
                        let _ = parts.abort().await;
                    }
                    completed
                }
            };
            finished.map(drop).map_err(|error| object.failed("upload", &error))
        })
    }

    fn wait_until_left(&mut self, left: usize) -> Result<()> {
        (left..self.sending.len()).filter_map(|_| self.sending.pop_front()).try_for_each(|sent| sent())
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.add(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for Upload {
    fn finish(&mut self) -> Pending {
        let mut whole = std::mem::replace(self, Self::new(self.object.clone()));
        Box::new(move || whole.complete())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        // A part that arrived after the abort could be kept.
        self.sending.drain(..).for_each(|sent| drop(sent()));
        if let Some(mut parts) = self.parts.take() {
            let _ = wait(async move { Ok(parts.abort().await) });
        }
    }
}
