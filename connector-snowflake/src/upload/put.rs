//! Puts one file on a stage. PUT moves no data: it says where in S3, Azure or GCS the client is to send it.

use std::fs::File;
use std::io::{Read, Seek};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use merge_core::kit::{backoff, blocking, redact_reply};
use merge_core::{Error, ErrorKind, Result};
use object_store::aws::AmazonS3Builder;
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::buffered::BufWriter;
use object_store::{Attribute, Attributes, ClientOptions, ObjectStore, RetryConfig};
use reqwest::header::CONTENT_LENGTH;
use ring::digest;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::io::AsyncWriteExt;
use tokio::task::spawn_blocking;
use tracing::debug;
use url::Url;

use super::encryption::FileKey;
use crate::protocol::{ATTEMPTS, Account, Connection, failure, http, unexpected};

/// A whole number of AES blocks, and above the smallest part that S3 takes.
const PIECE_BYTES: u64 = 8 << 20;
const PARTS_AT_ONCE: usize = 3;
/// Each has a PUT of its own, and so credentials that have not expired.
const UPLOADS: u32 = 4;
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(3600);

/// It holds credentials, so it has no `Debug`.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StageInfo {
    location_type: String,
    /// The bucket or container, then the prefix.
    location: String,
    creds: Option<Map<String, Value>>,
    region: Option<String>,
    end_point: Option<String>,
    storage_account: Option<String>,
    presigned_url: Option<String>,
    use_regional_url: Option<bool>,
    use_virtual_url: Option<bool>,
}

/// Uploads a file to a folder of the stage. `folder` is in the form that PUT takes.
pub(crate) async fn upload(connection: Arc<Connection>, file: File, folder: String, name: String) -> Result<()> {
    let file = Arc::new(file);
    let (length, digest) = blocking({
        let file = Arc::clone(&file);
        move || measure(&file).map_err(temporary_file_failed)
    })
    .await?;
    // The file that is named need not exist, and no path that the server echoes is opened.
    let put = format!("PUT 'file:///{name}' {folder} AUTO_COMPRESS = FALSE OVERWRITE = TRUE");
    let (mut uploads, mut waits) = (0, backoff(Duration::from_millis(100), Duration::from_secs(2)));
    loop {
        let reply = connection.submit(&put, Vec::new(), ATTEMPTS).await?;
        if !reply.success {
            return Err(failure::of_statement(&reply));
        }
        let stage: StageInfo = serde_json::from_value(reply.data["stageInfo"].clone()).map_err(|_| {
            unexpected("PUT names no stage")
                .with_remedy("the server may not offer PUT to this client: see -o client_app_id")
        })?;
        let key = Some(&reply.data["encryptionMaterial"])
            .filter(|material| !material.is_null())
            .map(FileKey::new)
            .transpose()?;
        let metadata = stage.metadata(&digest, key.as_ref());
        let sent_length = if key.is_some() { FileKey::encrypted_length(length) } else { length };
        let pieces = pieces(Arc::clone(&file), length, key);
        let sent = match stage.location_type.as_str() {
            "GCS" => stage.send_to_gcs(&connection.account, &name, metadata, sent_length, pieces).await,
            "S3" | "AZURE" => stage.send_to_store(&connection.account, &name, metadata, pieces).await,
            other => return Err(Error::new(ErrorKind::Unsupported, format!("a stage on {other} cannot be written"))),
        };
        let Err(fault) = sent.map_err(|fault| stage.without_secrets(&fault)) else { return Ok(()) };
        uploads += 1;
        if uploads == UPLOADS {
            return Err(Error::connection(
                format!("a file could not be uploaded to the stage on {}: {fault}", stage.location_type),
                "check that this machine can reach the stage hosts that SYSTEM$ALLOWLIST() lists",
            )
            .transient());
        }
        debug!(fault, "repeating an upload");
        tokio::time::sleep(waits.next().unwrap_or_default()).await;
    }
}

/// The length, and the SHA-256 in Base64.
fn measure(mut file: &File) -> std::io::Result<(u64, String)> {
    file.rewind()?;
    let (mut hash, mut buffer, mut length) = (digest::Context::new(&digest::SHA256), vec![0; 1 << 20], 0);
    while let read @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..read]);
        length += read as u64;
    }
    Ok((length, STANDARD.encode(hash.finish())))
}

fn pieces(file: Arc<File>, length: u64, key: Option<FileKey>) -> BoxStream<'static, Result<Bytes>> {
    let next = move |(offset, mut key): (u64, Option<FileKey>)| {
        let file = Arc::clone(&file);
        let read = move || {
            let mut piece = vec![0; PIECE_BYTES.min(length - offset) as usize];
            let mut file = &*file;
            file.seek(std::io::SeekFrom::Start(offset))
                .and_then(|_| file.read_exact(&mut piece))
                .map_err(temporary_file_failed)?;
            let end = offset + piece.len() as u64;
            let piece = key.as_mut().map(|key| key.encrypt(&piece, end == length)).transpose()?.unwrap_or(piece);
            Ok(Some((Bytes::from(piece), (end, key))))
        };
        async move { if offset == length { Ok(None) } else { spawn_blocking(read).await? } }
    };
    stream::try_unfold((0, key), next).boxed()
}

impl StageInfo {
    fn credential(&self, name: &str) -> Option<&str> {
        self.creds.as_ref()?.get(name)?.as_str().filter(|value| !value.is_empty())
    }

    fn end_point(&self) -> Option<&str> {
        self.end_point
            .as_deref()
            .map(|end_point| end_point.trim_end_matches('/'))
            .filter(|end_point| !end_point.is_empty())
    }

    fn bucket_and_key(&self, name: &str) -> (&str, String) {
        match self.location.trim_end_matches('/').split_once('/') {
            Some((bucket, prefix)) => (bucket, format!("{prefix}/{name}")),
            None => (self.location.trim_end_matches('/'), name.to_owned()),
        }
    }

    fn metadata(&self, digest: &str, key: Option<&FileKey>) -> Vec<(&'static str, String)> {
        let mut metadata =
            vec![(if self.location_type == "AZURE" { "sfcdigest" } else { "sfc-digest" }, digest.to_owned())];
        match key {
            Some(key) if self.location_type == "S3" => metadata.extend([
                ("x-amz-key", key.wrapped.clone()),
                ("x-amz-iv", key.initial_vector.clone()),
                ("x-amz-matdesc", key.description.clone()),
            ]),
            Some(key) => metadata.extend([("encryptiondata", key.envelope()), ("matdesc", key.description.clone())]),
            None => {}
        }
        metadata
    }

    /// The URL of the S3 bucket, the Azure account or the GCS bucket. An end point with a scheme is a server of its own.
    fn base_url(&self, bucket: &str) -> String {
        let region = self.region.as_deref().unwrap_or_default().to_lowercase();
        let account = self.storage_account.as_deref().unwrap_or_default();
        match (self.location_type.as_str(), self.end_point()) {
            ("AZURE", Some(server)) if server.contains("://") => server.to_owned(),
            (_, Some(server)) if server.contains("://") => format!("{server}/{bucket}"),
            ("AZURE", suffix) => {
                format!("https://{account}.blob.{}", suffix.unwrap_or("core.windows.net").trim_start_matches("blob."))
            }
            ("S3", _) if region.starts_with("cn-") => format!("https://{bucket}.s3.{region}.amazonaws.com.cn"),
            ("S3", Some(suffix)) => format!("https://{bucket}.{suffix}"),
            // The regional host serves the bucket whether or not the server insists on it.
            ("S3", None) => format!("https://{bucket}.s3.{region}.amazonaws.com"),
            (_, Some(host)) if self.use_virtual_url == Some(true) => format!("https://{host}"),
            (_, Some(host)) => format!("https://{host}/{bucket}"),
            _ if self.use_virtual_url == Some(true) => format!("https://{bucket}.storage.googleapis.com"),
            _ if self.use_regional_url == Some(true) || region == "me-central2" => {
                format!("https://storage.{region}.rep.googleapis.com/{bucket}")
            }
            _ => format!("https://storage.googleapis.com/{bucket}"),
        }
    }

    /// The store of the bucket. With explicit credentials, so that the store looks for none on this machine or its
    /// cloud. It blocks.
    fn store(&self, bucket: &str, allows_http: bool, proxy: Option<Url>) -> Result<Arc<dyn ObjectStore>, String> {
        let credential = |name: &str| self.credential(name).ok_or_else(|| format!("PUT gave no {name}"));
        let options = ClientOptions::new().with_allow_http(allows_http).with_timeout(Duration::from_secs(600));
        let options = proxy.iter().fold(options, |options, proxy| options.with_proxy_url(proxy.as_str()));
        let retries = RetryConfig { max_retries: 3, ..RetryConfig::default() };
        if self.location_type == "AZURE" {
            let store = MicrosoftAzureBuilder::new()
                .with_account(self.storage_account.as_deref().unwrap_or_default())
                .with_container_name(bucket)
                .with_endpoint(self.base_url(bucket))
                .with_config(AzureConfigKey::SasKey, credential("AZURE_SAS_TOKEN")?)
                .with_client_options(options)
                .with_retry(retries);
            return Ok(Arc::new(store.build().map_err(|error| error.to_string())?));
        }
        let store = AmazonS3Builder::new()
            .with_bucket_name(bucket)
            .with_region(self.region.as_deref().unwrap_or("us-east-1"))
            .with_endpoint(self.base_url(bucket))
            .with_virtual_hosted_style_request(true)
            .with_access_key_id(credential("AWS_KEY_ID")?)
            .with_secret_access_key(credential("AWS_SECRET_KEY")?)
            .with_client_options(options)
            .with_retry(retries);
        let store = self.credential("AWS_TOKEN").into_iter().fold(store, AmazonS3Builder::with_token);
        Ok(Arc::new(store.build().map_err(|error| error.to_string())?))
    }

    async fn send_to_store(
        &self,
        account: &Account,
        name: &str,
        metadata: Vec<(&'static str, String)>,
        mut pieces: BoxStream<'static, Result<Bytes>>,
    ) -> Result<(), String> {
        let (bucket, key) = self.bucket_and_key(name);
        let (stage, bucket, allows_http) = (self.clone(), bucket.to_owned(), account.settings.allows_http());
        let proxy = account.settings.proxy.clone();
        let store = spawn_blocking(move || stage.store(&bucket, allows_http, proxy))
            .await
            .map_err(|error| error.to_string())??;
        let attributes: Attributes =
            metadata.into_iter().map(|(name, value)| (Attribute::Metadata(name.into()), value)).collect();
        let path = object_store::path::Path::parse(key).map_err(|error| error.to_string())?;
        let mut writer = BufWriter::with_capacity(store, path, PIECE_BYTES as usize)
            .with_attributes(attributes)
            .with_max_concurrency(PARTS_AT_ONCE);
        while let Some(piece) = pieces.try_next().await.map_err(|error| error.to_string())? {
            if let Err(error) = writer.put(piece).await {
                let _ = writer.abort().await;
                return Err(error.to_string());
            }
        }
        writer.shutdown().await.map_err(|error| error.to_string())
    }

    /// One request, as the drivers send it: a presigned URL allows no other.
    async fn send_to_gcs(
        &self,
        account: &Account,
        name: &str,
        metadata: Vec<(&'static str, String)>,
        length: u64,
        pieces: BoxStream<'static, Result<Bytes>>,
    ) -> Result<(), String> {
        let (bucket, key) = self.bucket_and_key(name);
        let request =
            match (self.presigned_url.as_deref().filter(|url| !url.is_empty()), self.credential("GCS_ACCESS_TOKEN")) {
                (Some(url), _) => account.http.put(url),
                (None, Some(token)) => account.http.put(format!("{}/{key}", self.base_url(bucket))).bearer_auth(token),
                (None, None) => return Err("PUT gave neither a URL nor a token".to_owned()),
            };
        let request = metadata
            .into_iter()
            .fold(request, |request, (name, value)| request.header(format!("x-goog-meta-{name}"), value));
        let request =
            request.header(CONTENT_LENGTH, length).timeout(UPLOAD_TIMEOUT).body(reqwest::Body::wrap_stream(pieces));
        match request.send().await.map_err(http::explain)?.status() {
            status if status.is_success() => Ok(()),
            status => Err(format!("it answered {status}")),
        }
    }

    /// The message without credentials. A store's message may quote a signed URL, and its server's may quote the token.
    fn without_secrets(&self, fault: &str) -> String {
        redact_reply(fault, self.creds.iter().flatten().filter_map(|(name, _)| self.credential(name)))
    }
}

pub(crate) fn temporary_file_failed(error: impl std::fmt::Display) -> Error {
    Error::destination(
        format!("rows could not be kept in a temporary file: {error}"),
        "free some space, or point TMPDIR at a larger disk",
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_cloud_has_the_hosts_that_the_drivers_use() {
        for (info, url) in [
            (
                json!({"locationType": "S3", "region": "eu-west-1", "endPoint": null}),
                "https://b.s3.eu-west-1.amazonaws.com",
            ),
            (
                json!({"locationType": "S3", "endPoint": "s3-fips.us-east-1.amazonaws.com"}),
                "https://b.s3-fips.us-east-1.amazonaws.com",
            ),
            (json!({"locationType": "S3", "region": "cn-north-1"}), "https://b.s3.cn-north-1.amazonaws.com.cn"),
            (
                json!({"locationType": "AZURE", "storageAccount": "a", "endPoint": "blob.core.usgovcloudapi.net"}),
                "https://a.blob.core.usgovcloudapi.net",
            ),
            (
                json!({"locationType": "AZURE", "storageAccount": "a", "endPoint": "core.windows.net"}),
                "https://a.blob.core.windows.net",
            ),
            (json!({"locationType": "GCS", "endPoint": ""}), "https://storage.googleapis.com/b"),
            (json!({"locationType": "GCS", "useVirtualUrl": true}), "https://b.storage.googleapis.com"),
            (
                json!({"locationType": "GCS", "useRegionalUrl": true, "region": "US-EAST4"}),
                "https://storage.us-east4.rep.googleapis.com/b",
            ),
        ] {
            let mut info = info;
            info["location"] = json!("b/x/");
            assert_eq!(serde_json::from_value::<StageInfo>(info).unwrap().base_url("b"), url);
        }
    }
}
