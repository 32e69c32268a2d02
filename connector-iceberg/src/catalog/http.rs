//! Requests to a REST catalog, with a token that is given or fetched by OAuth2.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::time::{Duration, Instant};

use merge_core::kit::{backoff, redact_reply};
use merge_core::{Error, ErrorKind, Result};
use merge_lake::storage::wait;
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, StatusCode, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value;

const TOKEN_VARIABLE: &str = "MERGESINK_ICEBERG_TOKEN";
const CREDENTIAL_VARIABLE: &str = "MERGESINK_ICEBERG_CREDENTIAL";
const REPEATS: usize = 5;

/// It holds secrets, so it has no `Debug`.
pub(super) struct Http {
    client: Client,
    login: Option<Login>,
    /// With the time at which to fetch another.
    token: Mutex<Option<(String, Option<Instant>)>>,
    secrets: Vec<String>,
}

/// A client's credentials, as the form that gets a token from a URL.
struct Login {
    url: String,
    form: Vec<(&'static str, String)>,
}

pub(super) struct Reply {
    pub(super) status: StatusCode,
    pub(super) body: Vec<u8>,
}

/// Why a request has got no clear reply.
struct Silence {
    cause: String,
    remedy: &'static str,
    may_have_arrived: bool,
}

impl Http {
    /// A client for the catalog at `url`. It reads the system's certificates.
    pub(super) fn new(url: &str, options: &BTreeMap<String, String>) -> Result<Self> {
        let mut given = ["token", "credential"].map(|name| options.get(name).cloned());
        if given == [None, None] {
            given = [TOKEN_VARIABLE, CREDENTIAL_VARIABLE]
                .map(|name| std::env::var(name).ok().filter(|own| !own.is_empty()));
        }
        let [token, credential] = given.map(|secret| secret.map(|secret| secret.trim().to_owned()));
        let mut secrets = Vec::from_iter(token.clone());
        let login = credential.map(|credential| {
            let (id, secret) =
                credential.split_once(':').map_or((None, &*credential), |(id, secret)| (Some(id), secret));
            let scope = options.get("scope").map_or("catalog", String::as_str);
            let form = [("grant_type", "client_credentials"), ("client_secret", secret), ("scope", scope)];
            let form = form.into_iter().chain(id.map(|id| ("client_id", id))).map(|(name, own)| (name, own.to_owned()));
            secrets.push(secret.to_owned());
            let url = options.get("oauth2-server-uri").cloned().unwrap_or_else(|| format!("{url}/v1/oauth/tokens"));
            Login { url, form: form.collect() }
        });
        let mut headers = HeaderMap::new();
        headers.insert("x-iceberg-access-delegation", HeaderValue::from_static("vended-credentials"));
        for (name, value) in options.iter().filter_map(|(name, value)| Some((name.strip_prefix("header.")?, value))) {
            let unfit =
                || Error::usage(format!("HTTP allows no such header as header.{name}"), "correct its name or value");
            let (name, own) =
                HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok()).ok_or_else(unfit)?;
            headers.insert(name, own);
            // A reply may quote the token of `Bearer TOKEN` alone.
            secrets.extend([value.as_str()].into_iter().chain(value.split_whitespace().last()).map(str::to_owned));
        }
        let builder = Client::builder()
            .user_agent(concat!("mergesink/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            // A redirect would carry the secrets along.
            .redirect(redirect::Policy::none())
            .connect_timeout(Duration::from_secs(10))
            .timeout(Duration::from_mins(2));
        let client = builder.build().map_err(|error| Error::new(ErrorKind::Connection, explain(error)))?;
        Ok(Self { client, login, token: Mutex::new(token.map(|token| (token, None))), secrets })
    }

    /// Sends a request that does no harm if it arrives twice.
    pub(super) fn send(&self, method: Method, url: &str, body: Option<&Value>) -> Result<Reply> {
        self.send_with_token(method, url, body, true)
    }

    /// Sends one that does, and repeats it only if it certainly had no effect. Otherwise a failure is
    /// [`ErrorKind::CommitUnknown`].
    pub(super) fn send_once(&self, url: &str, body: &Value) -> Result<Reply> {
        self.send_with_token(Method::POST, url, Some(body), false)
    }

    fn send_with_token(&self, method: Method, url: &str, body: Option<&Value>, may_repeat: bool) -> Result<Reply> {
        let attempt = || {
            let token = self.token()?;
            let request = || {
                let request = token.iter().fold(self.client.request(method.clone(), url), RequestBuilder::bearer_auth);
                body.iter()
                    .fold(request, |own, body| own.header(CONTENT_TYPE, "application/json").body(body.to_string()))
            };
            self.until_answered(request, may_repeat)
        };
        match attempt()? {
            // Some catalogs answer an expired token with 419.
            reply if matches!(reply.status.as_u16(), 401 | 419) && self.login.is_some() => {
                self.token.lock().take();
                attempt()
            }
            reply => Ok(reply),
        }
    }

    fn until_answered(&self, request: impl Fn() -> RequestBuilder, may_repeat: bool) -> Result<Reply> {
        let mut waits = backoff(Duration::from_millis(100), Duration::from_secs(2)).take(REPEATS);
        loop {
            let silence = match execute(request())? {
                Ok(reply) if !reply.status.is_server_error() && !matches!(reply.status.as_u16(), 408 | 429) => {
                    return Ok(reply);
                }
                Ok(reply) => Silence {
                    cause: self.describe(&reply),
                    remedy: "see to that in the catalog, or try again later",
                    may_have_arrived: reply.status.as_u16() != 429,
                },
                Err(silence) => silence,
            };
            if silence.may_have_arrived && !may_repeat {
                return Err(Error::new(
                    ErrorKind::CommitUnknown,
                    format!("the commit got no clear reply: {}", silence.cause),
                )
                .with_remedy("look at the table before writing again, or use --batch-id, which makes that safe"));
            }
            let cause = format!("the catalog keeps failing: {}", silence.cause);
            let wait = waits.next().ok_or_else(|| Error::connection(cause, silence.remedy).transient())?;
            std::thread::sleep(wait);
        }
    }

    fn token(&self) -> Result<Option<String>> {
        let held = self.token.lock().clone().filter(|(_, until)| until.is_none_or(|until| Instant::now() < until));
        let (None, Some(login)) = (&held, &self.login) else { return Ok(held.map(|(token, _)| token)) };
        let reply = self.until_answered(|| self.client.post(&login.url).form(&login.form), true)?;
        let granted: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let token = granted["access_token"].as_str().filter(|_| reply.status.is_success()).ok_or_else(|| {
            let cause = format!("the token service refused the credential: {}", self.describe(&reply));
            Error::connection(cause, "check the options `credential`, `scope` and `oauth2-server-uri`")
        })?;
        let life = granted["expires_in"].as_u64().map(|seconds| Duration::from_secs(seconds.min(86_400)) * 9 / 10);
        *self.token.lock() = Some((token.to_owned(), life.map(|life| Instant::now() + life)));
        Ok(Some(token.to_owned()))
    }

    /// The JSON of a reply that should be a success. `doing` says what it was for.
    pub(super) fn json<T: DeserializeOwned>(&self, reply: &Reply, doing: &str) -> Result<T> {
        if !reply.status.is_success() {
            return Err(self.refusal(reply, doing));
        }
        // The parser's own words could quote a credential.
        serde_json::from_slice(&reply.body).map_err(|_| {
            Error::connection(format!("cannot {doing}: the answer is not a REST catalog's"), "check the URL")
        })
    }

    pub(super) fn refusal(&self, reply: &Reply, doing: &str) -> Error {
        let cause = format!("cannot {doing}: {}", self.describe(reply));
        match reply.status.as_u16() {
            401 | 403 | 419 => Error::connection(cause, "give a `token` or a `credential` that has the right to"),
            300..=399 | 404 => Error::connection(cause, "check the URL, and the options `warehouse` and `prefix`"),
            _ => Error::new(ErrorKind::Destination, cause),
        }
    }

    fn describe(&self, reply: &Reply) -> String {
        let json: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let message = [&json["error"]["message"], &json["error_description"], &json["error"], &json["message"]];
        let message = message.into_iter().find_map(Value::as_str).map(|own| format!(": {own}")).unwrap_or_default();
        let token = self.token.lock().clone().map(|(token, _)| token);
        let message = redact_reply(&message, self.secrets.iter().chain(&token).map(String::as_str));
        format!("it answered {}{message:.500}", reply.status)
    }
}

fn execute(request: RequestBuilder) -> Result<Result<Reply, Silence>> {
    wait(async move {
        let reply = async {
            let response = request.send().await?;
            Ok(Reply { status: response.status(), body: response.bytes().await?.into() })
        };
        let silence = |error: reqwest::Error| Silence {
            may_have_arrived: !error.is_connect() && !error.is_builder(),
            cause: explain(error),
            remedy: "check the URL and the network",
        };
        Ok(reply.await.map_err(silence))
    })
}

/// An error with its causes, and without its URL.
fn explain(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(error.source(), |cause| (*cause).source());
    causes.fold(error.to_string(), |said, cause| format!("{said}: {cause}"))
}
