//! The server's HTTP protocol: requests in Avro, and the jobs that run them.

mod avro;
mod client;
pub(crate) mod jobs;
pub(crate) mod settings;

pub(crate) use self::avro::{Reader, Request, put_bytes, put_long, unexpected};
pub(crate) use self::client::{Client, new_id};
pub(crate) use self::jobs::Job;
pub(crate) use self::settings::{Credential, Settings};
