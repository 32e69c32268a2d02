//! Opens a table's folder or cloud prefix, with the user's credentials or with those that its catalog hands out.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use flate2::read::MultiGzDecoder;
use merge_core::{Error, Result};
use merge_lake::storage::{Bucket, Place, Storage};
use parking_lot::Mutex;

use crate::error::damaged;
use crate::format::{Metadata, file_name_of};

type Options = BTreeMap<String, String>;

/// Iceberg's names for the options of each cloud, with ours. A name that ends in a dot is followed by an account's.
const NAMES: [(&str, &[(&str, &str)]); 3] = [
    (
        "s3",
        &[
            ("s3.access-key-id", "aws_access_key_id"),
            ("s3.secret-access-key", "aws_secret_access_key"),
            ("s3.session-token", "aws_session_token"),
            ("s3.endpoint", "aws_endpoint"),
            ("s3.region", "aws_region"),
            ("client.region", "aws_region"),
        ],
    ),
    (
        "azure",
        &[
            ("adls.account-name", "azure_storage_account_name"),
            ("adls.account-key", "azure_storage_account_key"),
            ("adls.token", "azure_storage_token"),
            ("adls.sas-token", "azure_storage_sas_key"),
            ("adls.sas-token.", "azure_storage_sas_key"),
        ],
    ),
    ("gcs", &[("gcs.oauth2.token", "google_bearer_token")]),
];

/// A bucket, with the options that it was opened with.
type Client = (Options, Arc<Bucket>);

pub(super) struct Stores {
    given: Options,
    /// By their URLs, and for a client with credentials that are one table's also by its location.
    buckets: Mutex<HashMap<(String, String), Client>>,
}

impl Stores {
    pub(super) fn new(given: Options) -> Self {
        Self { given, buckets: Mutex::default() }
    }

    /// The place at a `location`. The user's options win over the `vended` ones.
    pub(super) fn open(&self, location: &str, vended: &Options) -> Result<Arc<dyn Storage>> {
        self.open_with_log(location, vended, "metadata")
    }

    /// A Delta table whose folder a `location` is in. Its vacuum would delete the files there.
    pub(super) fn delta_table_around(&self, location: &str) -> Result<Option<String>> {
        Ok(self.open_with_log(location, &Options::new(), "_delta_log")?.overlapping_table())
    }

    fn open_with_log(&self, location: &str, vended: &Options, log: &'static str) -> Result<Arc<dyn Storage>> {
        let name = file_name_of(location);
        let place = if name.contains("://") { Place::parse(&name) } else { Place::local(Path::new(&name)) };
        place?.open(log, |url| {
            let mut options = translated(vended, url);
            let key = (url.to_owned(), if options.is_empty() { "" } else { location }.to_owned());
            let given = self.given_for(url)?;
            if given.keys().any(|name| is_login(name)) {
                options.retain(|name, _| !is_login(name));
            }
            options.extend(given);
            let mut buckets = self.buckets.lock();
            if let Some((_, known)) = buckets.get(&key).filter(|(own, _)| *own == options) {
                return Ok(Arc::clone(known));
            }
            let bucket = Arc::new(Bucket::open(url, &options)?);
            buckets.insert(key, (options, Arc::clone(&bucket)));
            Ok(bucket)
        })
    }

    fn given_for(&self, bucket: &str) -> Result<Options> {
        let known = || NAMES.iter().flat_map(|(_, names)| names.iter().map(|(name, _)| *name));
        let (of_iceberg, own): (Options, Options) = self.given.clone().into_iter().partition(|own| own.0.contains('.'));
        let is_known = |name: &&String| known().any(|own| own == *name || own.ends_with('.') && name.starts_with(own));
        match of_iceberg.keys().find(|name| !is_known(name)) {
            Some(name) => Err(Error::unknown_name("option", name, known())),
            None => Ok(translated(&of_iceberg, bucket).into_iter().chain(own).collect()),
        }
    }
}

fn is_login(name: &str) -> bool {
    ["key", "token", "profile", "secret", "service_account"].iter().any(|word| name.to_lowercase().contains(word))
}

/// Those of Iceberg's `options` that are for a `bucket`, by our names.
fn translated(options: &Options, bucket: &str) -> Options {
    let (scheme, host) = bucket.split_once("://").unwrap_or_default();
    let account = host.rsplit('@').next().unwrap_or_default();
    let cloud = merge_cloud::SCHEMES.iter().find(|(_, own)| own.contains(&scheme.to_lowercase().as_str()));
    let names = NAMES.iter().filter(|(own, _)| Some(*own) == cloud.map(|cloud| cloud.0)).flat_map(|(_, names)| *names);
    let value = |name: &str| match name.ends_with('.') {
        true => [account, account.split('.').next()?].iter().find_map(|own| options.get(&format!("{name}{own}"))),
        false => options.get(name),
    };
    names.filter_map(|(theirs, ours)| Some(((*ours).to_owned(), value(theirs)?.clone()))).collect()
}

/// The contents of the metadata file at a `location`, which may be compressed.
pub(crate) fn parse_metadata(bytes: &[u8], location: &str) -> Result<Metadata> {
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return Metadata::parse(bytes, location);
    }
    let mut json = Vec::new();
    MultiGzDecoder::new(bytes).read_to_end(&mut json).map_err(|error| damaged(location, error))?;
    Metadata::parse(&json, location)
}
