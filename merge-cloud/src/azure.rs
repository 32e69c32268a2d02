//! Opens Azure Storage with the credentials that `az` would take.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use merge_core::{Error, Result};
use object_store::azure::{AzureConfigKey as Key, MicrosoftAzureBuilder};
use object_store::client::HttpConnector;
use object_store::{ClientOptions, ObjectStore};
use url::Url;

use crate::azure_store::{Azure, OneLake};
use crate::failure::failed;
use crate::patience::{self, Patient};
use crate::settings::{Settings, option, variable};

const CONNECTION_STRING: [&str; 2] = ["azure_storage_connection_string", "connection_string"];
/// Each of these is a way to log in.
const LOGINS: [Key; 11] = [
    Key::AccessKey,
    Key::SasKey,
    Key::Token,
    Key::ClientSecret,
    Key::FederatedTokenFile,
    Key::UseAzureCli,
    Key::MsiEndpoint,
    Key::MsiResourceId,
    Key::ObjectId,
    Key::FabricSessionToken,
    Key::SkipSignature,
];

pub(crate) fn open(bucket: &str, options: &BTreeMap<String, String>) -> Result<Arc<dyn ObjectStore>> {
    let (container, host) =
        bucket.split_once("://").map_or(("", ""), |(_, name)| name.split_once('@').unwrap_or((name, "")));
    let settings = settings(options, host.split_once('.').map(|(account, _)| account))?;
    let client_options =
        settings.all().fold(patience::client_options(settings.get(&[Key::Endpoint])), with_client_option);
    let builder = MicrosoftAzureBuilder::new()
        .with_url(bucket)
        .with_retry(patience::retries())
        .with_http_connector(Patient)
        .with_client_options(client_options.clone());
    let builder = settings.all().fold(builder, |builder, (key, value)| builder.with_config(*key, value));
    let cannot_open = |error| failed("open", bucket, &error);
    let store = builder.build().map_err(cannot_open)?;

    let is_on = |value: &str| ["true", "1", "yes", "y", "on"].contains(&value.to_lowercase().as_str());
    let mut one_lake = None;
    if host.ends_with(".fabric.microsoft.com") || settings.get(&[Key::UseFabricEndpoint]).is_some_and(is_on) {
        let account = settings.get(&[Key::AccountName]).unwrap_or_default().to_owned();
        let endpoint = settings.get(&[Key::Endpoint]).map(|endpoint| endpoint.trim_end_matches('/').to_owned());
        let endpoint = endpoint.unwrap_or_else(|| format!("https://{account}.blob.fabric.microsoft.com"));
        let container = Url::parse(&format!("{endpoint}/{container}"))
            .map_err(|_| Error::usage("the endpoint is no URL", "start it with https://"))?;
        let client = Patient.connect(&client_options).map_err(cannot_open)?;
        one_lake = Some(OneLake { container, account, client, credentials: Arc::clone(store.credentials()) });
    }
    Ok(Arc::new(Azure { store, one_lake }))
}

fn with_client_option(options: ClientOptions, (key, value): &(Key, String)) -> ClientOptions {
    if let Key::Client(key) = key { options.with_config(*key, value) } else { options }
}

/// `account` is the one that the URL names.
fn settings(options: &BTreeMap<String, String>, account: Option<&str>) -> Result<Settings<Key>> {
    let mut settings = Settings::<Key>::new("AZURE_", options, &CONNECTION_STRING)?;
    settings.given.extend(account.map(|account| (Key::AccountName, account.to_owned())));
    let named = settings.get(&[Key::AccountName]).filter(|_| settings.is_given(&[Key::AccountName])).map(str::to_owned);
    let is_of_other_account = |own: &[(Key, String)]| {
        own.iter().any(|(key, value)| *key == Key::AccountName && named.as_ref().is_some_and(|named| named != value))
    };

    // `object_store`'s own variables come last, and so win.
    let of_az = [(Key::AccountName, "AZURE_STORAGE_ACCOUNT"), (Key::AccessKey, "AZURE_STORAGE_KEY")];
    let of_az = of_az.into_iter().chain([(Key::MsiEndpoint, "IDENTITY_ENDPOINT")]);
    let mut earlier: Vec<_> = of_az.filter_map(|(key, name)| Some((key, variable(name)?))).collect();
    if let Some(text) = option(options, &CONNECTION_STRING) {
        let own = parse_connection_string(text)?;
        if is_of_other_account(&own) {
            return Err(Error::usage("the connection string is that of another account", "give the account's own"));
        }
        settings.given.splice(..0, own);
        settings.ignore_environment(&[Key::Endpoint]);
    } else if let Some(text) = variable("AZURE_STORAGE_CONNECTION_STRING") {
        let own = parse_connection_string(&text)?;
        let other = settings.get(&[Key::AccountName]);
        let is_for_it =
            own.iter().all(|(key, value)| *key != Key::AccountName || other.is_none_or(|other| other == value));
        earlier.extend(own.into_iter().filter(|_| is_for_it));
    }
    settings.from_environment.splice(..0, earlier);
    if settings.is_given(&LOGINS) {
        settings.ignore_environment(&LOGINS);
    }
    if settings.get(&LOGINS).or(settings.get(&[Key::ClientId])).is_none() && is_logged_in() {
        settings.given.push((Key::UseAzureCli, "true".to_owned()));
    }
    Ok(settings)
}

fn parse_connection_string(text: &str) -> Result<Vec<(Key, String)>> {
    let pairs = text.split(';').filter_map(|pair| pair.split_once('='));
    let parts: BTreeMap<String, &str> = pairs.map(|(name, value)| (name.trim().to_lowercase(), value.trim())).collect();
    let keys = [
        ("accountname", Key::AccountName),
        ("accountkey", Key::AccessKey),
        ("sharedaccesssignature", Key::SasKey),
        ("blobendpoint", Key::Endpoint),
        ("usedevelopmentstorage", Key::UseEmulator),
    ];
    let mut settings: Vec<_> =
        keys.into_iter().filter_map(|(name, key)| Some((key, (*parts.get(name)?).to_owned()))).collect();
    match (parts.get("accountname"), parts.get("blobendpoint"), parts.get("endpointsuffix")) {
        (Some(account), None, Some(suffix)) => {
            let scheme = parts.get("defaultendpointsprotocol").unwrap_or(&"https");
            settings.push((Key::Endpoint, format!("{scheme}://{account}.blob.{suffix}")));
        }
        // One with a signature names the account only in its host.
        (None, Some(endpoint), _) => {
            let account = endpoint.split_once("://").and_then(|(_, host)| host.split('.').next());
            settings.extend(account.map(|account| (Key::AccountName, account.to_owned())));
        }
        _ if settings.is_empty() => {
            let remedy = "copy it whole, in quotes, from the storage account's access keys";
            return Err(Error::usage("Azure's connection string names no account and no endpoint", remedy));
        }
        _ => {}
    }
    Ok(settings)
}

/// Whether `az login` has been run, and `az logout` not since.
fn is_logged_in() -> bool {
    let folder = variable("AZURE_CONFIG_DIR").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".azure")));
    let profile =
        folder.and_then(|folder| std::fs::read_to_string(folder.join("azureProfile.json")).ok()).unwrap_or_default();
    let profile = serde_json::from_str::<serde_json::Value>(profile.trim_start_matches('\u{feff}')).unwrap_or_default();
    profile["subscriptions"].get(0).is_some()
}
