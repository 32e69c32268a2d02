//! Opens S3 with the credentials, the region and the endpoint that AWS's own tools would take.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::sync::Arc;
use std::time::SystemTime;

use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileSet};
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::provider::ProvideCredentials;
use aws_runtime::env_config::EnvConfigValue;
use aws_types::os_shim_internal::{Env, Fs};
use futures::FutureExt;
use merge_core::{Error, Result, async_trait};
use object_store::aws::AmazonS3ConfigKey as Key;
use object_store::aws::{AmazonS3Builder, AwsCredential};
use object_store::{CredentialProvider, ObjectStore};

use crate::failure::failed;
use crate::patience::{self, Patient};
use crate::renewed::Renewed;
use crate::settings::{Settings, option, variable};

const PROFILE: [&str; 2] = ["aws_profile", "profile"];
/// The first wins.
const ENDPOINTS: [Key; 2] = [Key::S3Endpoint, Key::Endpoint];
const REGIONS: [Key; 2] = [Key::Region, Key::DefaultRegion];
/// Each of these is a way to log in.
const LOGINS: [Key; 5] = [
    Key::SecretAccessKey,
    Key::WebIdentityTokenFile,
    Key::ContainerCredentialsRelativeUri,
    Key::ContainerCredentialsFullUri,
    Key::MetadataEndpoint,
];

pub(crate) fn open(bucket: &str, options: &BTreeMap<String, String>) -> Result<Arc<dyn ObjectStore>> {
    let (mut settings, profile) = (Settings::<Key>::new("AWS_", options, &PROFILE)?, option(options, &PROFILE));
    for alternatives in [ENDPOINTS, REGIONS] {
        if settings.is_given(&alternatives) {
            settings.ignore_environment(&alternatives);
        }
    }
    if profile.is_some() || settings.is_given(&LOGINS) {
        settings.ignore_environment(&LOGINS);
        settings.ignore_environment(&[Key::AccessKeyId, Key::Token]);
    }
    let has_own_login = settings.is_given(&LOGINS)
        || settings.is_given(&[Key::RoleArn, Key::StsEndpoint])
        || settings
            .get(&[Key::AccessKeyId, Key::SecretAccessKey, Key::MetadataEndpoint, Key::ImdsV1Fallback])
            .is_some();

    // Keys that are given as options stand for themselves, whatever profile the shell has.
    let profiles = if profile.is_none() && settings.is_given(&LOGINS) { None } else { Some(profiles(profile)?) };
    for (keys, name) in [(REGIONS, "region"), (ENDPOINTS, "endpoint_url")] {
        let no_variables = Env::from_slice(&[]);
        let of_profile = EnvConfigValue::new().profile(name).service_id("s3").load(&no_variables, profiles.as_ref());
        if let Some((value, _)) = of_profile.filter(|_| settings.get(&keys).is_none()) {
            settings.given.push((keys[0], value.into_owned()));
        }
    }

    let mut builder = AmazonS3Builder::new()
        .with_url(bucket)
        .with_retry(patience::retries())
        .with_http_connector(Patient)
        .with_client_options(patience::client_options(settings.get(&ENDPOINTS)));
    builder = settings.all().fold(builder, |builder, (key, value)| builder.with_config(*key, value));
    if !has_own_login {
        let region = Region::new(settings.get(&REGIONS).unwrap_or("us-east-1").to_owned());
        builder = builder.with_credentials(Arc::new(Login {
            profile: profile.map(str::to_owned),
            region,
            held: Renewed::new(),
        }));
    }
    Ok(Arc::new(builder.build().map_err(|error| failed("open", bucket, &error))?))
}

/// The files of `~/.aws`. A profile that is named must be there, or the machine's own role would be used in its place.
fn profiles(given: Option<&str>) -> Result<ProfileSet> {
    let (files, environment, paths) = (Fs::real(), Env::real(), Default::default());
    // It reads its files without waiting.
    let loaded = aws_config::profile::load(&files, &environment, &paths, given.map(|name| name.to_owned().into()))
        .now_or_never();
    let profiles = loaded.and_then(Result::ok).ok_or_else(|| {
        Error::usage("AWS's config or credentials file cannot be read", "correct it; `aws configure list` shows where")
    })?;
    let (name, is_named) = (profiles.selected_profile(), given.is_some() || variable("AWS_PROFILE").is_some());
    if is_named && profiles.get_profile(name).is_none() {
        return Err(Error::usage(
            format!("there is no AWS profile `{name}`"),
            "give one of `aws configure list-profiles`",
        ));
    }
    Ok(profiles)
}

/// The profile that an option names, or else AWS's own order: the shell's profile, a web identity, the container's
/// role and the machine's.
#[derive(Debug)]
struct Login {
    profile: Option<String>,
    region: Region,
    held: Renewed<AwsCredential>,
}

impl Login {
    async fn fetch(&self) -> Result<(AwsCredential, Option<SystemTime>), String> {
        let config = ProviderConfig::without_region().with_behavior_version(Some(BehaviorVersion::latest()));
        let config = config.with_region(Some(self.region.clone()));
        let provided = match &self.profile {
            Some(name) => {
                ProfileFileCredentialsProvider::builder()
                    .configure(&config)
                    .profile_name(name)
                    .build()
                    .provide_credentials()
                    .await
            }
            None => {
                let chain = DefaultCredentialsChain::builder().configure(config).region(self.region.clone());
                chain.build().await.provide_credentials().await
            }
        };
        let keys = provided.map_err(|error| {
            let causes = std::iter::successors(error.source(), |cause| (*cause).source());
            causes.fold(error.to_string(), |said, cause| format!("{said}: {cause}"))
        })?;
        let (key_id, secret_key) = (keys.access_key_id().to_owned(), keys.secret_access_key().to_owned());
        Ok((AwsCredential { key_id, secret_key, token: keys.session_token().map(str::to_owned) }, keys.expiry()))
    }
}

#[async_trait]
impl CredentialProvider for Login {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        self.held.get("S3", self.fetch()).await
    }
}
