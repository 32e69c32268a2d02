//! Opens Google Cloud Storage. `object_store` knows Google's other credentials, and this adds external accounts.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use merge_core::{Error, Result, async_trait};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey as Key};
use object_store::{CredentialProvider, ObjectStore, StaticCredentialProvider};
use reqwest::{Client, RequestBuilder};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::failure::failed;
use crate::patience::{self, Patient};
use crate::renewed::Renewed;
use crate::settings::{Settings, option, variable};

/// Each of these is a way to log in.
const LOGINS: [Key; 3] = [Key::ServiceAccount, Key::ServiceAccountKey, Key::ApplicationCredentials];
const BEARER_TOKEN: [&str; 1] = ["google_bearer_token"];
const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

pub(crate) fn open(bucket: &str, options: &BTreeMap<String, String>) -> Result<Arc<dyn ObjectStore>> {
    let mut settings = Settings::<Key>::new("GOOGLE_", options, &BEARER_TOKEN)?;
    settings.from_environment.splice(..0, variable("SERVICE_ACCOUNT").map(|path| (Key::ServiceAccount, path)));
    if settings.is_given(&LOGINS) {
        settings.ignore_environment(&LOGINS);
    }
    let mut builder = GoogleCloudStorageBuilder::new()
        .with_url(bucket)
        .with_retry(patience::retries())
        .with_http_connector(Patient)
        // The machine's own credentials come over plain HTTP.
        .with_client_options(patience::client_options(None).with_allow_http(true));
    builder = settings.all().fold(builder, |builder, (key, value)| builder.with_config(*key, value));
    if let Some(bearer) = option(options, &BEARER_TOKEN).map(str::to_owned) {
        builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(GcpCredential { bearer })));
    } else if settings.get(&[Key::ServiceAccount, Key::ServiceAccountKey]).is_none()
        && let Some(path) = settings.get(&[Key::ApplicationCredentials]).map(PathBuf::from).or_else(file_of_gcloud)
        && let Some(account) = ExternalAccount::read(&path)?
    {
        builder = builder.with_credentials(Arc::new(Login { account, held: Renewed::new() }));
    }
    Ok(Arc::new(builder.build().map_err(|error| failed("open", bucket, &error))?))
}

fn file_of_gcloud() -> Option<PathBuf> {
    let settings =
        if cfg!(windows) { PathBuf::from(variable("APPDATA")?) } else { std::env::home_dir()?.join(".config") };
    Some(settings.join("gcloud/application_default_credentials.json"))
}

/// A credentials file of workload identity federation, as GitHub Actions and Kubernetes have them.
#[derive(Deserialize)]
struct ExternalAccount {
    audience: String,
    subject_token_type: String,
    token_url: String,
    service_account_impersonation_url: Option<String>,
    credential_source: TokenSource,
}

/// Where the other platform keeps its own token.
#[derive(Deserialize)]
struct TokenSource {
    environment_id: Option<String>,
    file: Option<PathBuf>,
    url: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    format: Value,
}

impl ExternalAccount {
    /// `None` for any other file, which `object_store` then reads or refuses.
    fn read(path: &std::path::Path) -> Result<Option<Self>> {
        let json: Value = serde_json::from_slice(&std::fs::read(path).unwrap_or_default()).unwrap_or_default();
        if json["type"] != "external_account" {
            return Ok(None);
        }
        let is_known = |Self { credential_source: source, .. }: &Self| {
            source.environment_id.is_none() && (source.file.is_some() || source.url.is_some())
        };
        serde_json::from_value(json).ok().filter(is_known).map(Some).ok_or_else(|| {
            Error::unsupported(
                format!("the external account in {} takes its token from neither a file nor a URL", path.display()),
                "use one that does, or a service account's key",
            )
        })
    }

    /// Exchanges the other platform's token for Google's, and that for the service account's if there is one.
    async fn log_in(&self) -> Result<(GcpCredential, Option<SystemTime>), String> {
        let client = Client::builder().timeout(Duration::from_mins(1)).build().map_err(|error| error.to_string())?;
        let form = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("audience", &self.audience),
            ("scope", SCOPE),
            ("subject_token_type", &self.subject_token_type),
            ("subject_token", &self.credential_source.token(&client).await?),
        ];
        let exchanged = send("Google's token service", client.post(&self.token_url).form(&form)).await?;
        let bearer = member(&exchanged, "access_token")?;
        let Some(url) = &self.service_account_impersonation_url else {
            let seconds =
                member(&exchanged, "expires_in").ok().and_then(|text| text.parse::<u32>().ok()).unwrap_or(600);
            return Ok((GcpCredential { bearer }, Some(SystemTime::now() + Duration::from_secs(seconds.into()))));
        };
        let request = client.post(url).bearer_auth(bearer).header("Content-Type", "application/json");
        let granted = send("the service account's login", request.body(json!({"scope": [SCOPE]}).to_string())).await?;
        let end = chrono::DateTime::parse_from_rfc3339(&member(&granted, "expireTime")?)
            .map_err(|error| error.to_string())?;
        Ok((GcpCredential { bearer: member(&granted, "accessToken")? }, Some(end.into())))
    }
}

impl TokenSource {
    async fn token(&self, client: &Client) -> Result<String, String> {
        let text = match self.file.clone() {
            Some(path) => {
                let read = move || {
                    std::fs::read_to_string(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))
                };
                tokio::task::spawn_blocking(read).await.map_err(|error| error.to_string())??
            }
            None => {
                let request = client.get(self.url.as_deref().unwrap_or_default());
                let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
                send("the external account's token source", request).await?
            }
        };
        match self.format["subject_token_field_name"].as_str().filter(|_| self.format["type"] == "json") {
            Some(name) => member(&text, name),
            None => Ok(text.trim().to_owned()),
        }
    }
}

/// The body of the reply. An error shows neither the URL nor more of a refusal than its reason, since they may hold tokens.
async fn send(whom: &str, request: RequestBuilder) -> Result<String, String> {
    let failed = |error: reqwest::Error| format!("cannot reach {whom}: {}", error.without_url());
    let reply = request.send().await.map_err(failed)?;
    let (status, body) = (reply.status(), reply.text().await.map_err(failed)?);
    match status.is_success() {
        true => Ok(body),
        false => Err(format!("{whom} answers {status} {}", member(&body, "error_description").unwrap_or_default())),
    }
}

fn member(json: &str, name: &str) -> Result<String, String> {
    match serde_json::from_str::<Value>(json).unwrap_or_default().get(name) {
        Some(Value::String(text)) => Ok(text.clone()),
        Some(Value::Number(number)) => Ok(number.to_string()),
        _ => Err(format!("a reply of the login has no `{name}`")),
    }
}

struct Login {
    account: ExternalAccount,
    held: Renewed<GcpCredential>,
}

impl std::fmt::Debug for Login {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Login({})", self.account.audience)
    }
}

#[async_trait]
impl CredentialProvider for Login {
    type Credential = GcpCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<GcpCredential>> {
        self.held.get("GCS", self.account.log_in()).await
    }
}
