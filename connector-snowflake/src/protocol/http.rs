//! Requests to Snowflake and to the storage behind it, repeated while they fail in passing.

use std::time::Duration;

use bytes::Bytes;
use merge_core::kit::backoff;
use merge_core::{Error, ErrorKind, Result};
use reqwest::header::RETRY_AFTER;
use reqwest::{Client, Proxy, RequestBuilder, StatusCode, redirect};
use serde::Deserialize;
use serde_json::Value;
use tracing::debug;

use crate::login::Settings;

/// The envelope of every answer. Its data may hold tokens and keys, so it has no `Debug`.
#[derive(Deserialize)]
pub(crate) struct Reply {
    pub(crate) success: bool,
    code: Option<String>,
    pub(crate) message: Option<String>,
    #[serde(default)]
    pub(crate) data: Value,
}

impl Reply {
    pub(crate) fn code(&self) -> &str {
        self.code.as_deref().unwrap_or_default()
    }
}

pub(crate) struct Response {
    pub(crate) status: StatusCode,
    pub(crate) body: Bytes,
}

impl Response {
    pub(crate) fn into_reply(self) -> Result<Reply> {
        serde_json::from_slice(&self.body).map_err(|_| {
            Error::connection(
                format!("the server answered {}, and not as Snowflake does", self.status),
                "check the account's name, any proxy, and the account's network policy",
            )
        })
    }
}

/// The HTTP client for the settings. It blocks, to read the system's certificates.
pub(crate) fn client(settings: &Settings) -> Result<Client> {
    // A redirect would carry the login's secret along.
    let on_same_server = redirect::Policy::custom(|attempt| {
        let is_same = attempt.previous().first().is_some_and(|first| first.origin() == attempt.url().origin());
        if is_same && attempt.previous().len() < 5 { attempt.follow() } else { attempt.stop() }
    });
    let mut builder = Client::builder()
        .user_agent(format!("{}/{}", settings.client.0, settings.client.1))
        .https_only(!settings.allows_http())
        .redirect(on_same_server);
    if let seconds @ 1.. = settings.options.connection_timeout_sec {
        builder = builder.connect_timeout(Duration::from_secs(seconds.into()));
    }
    let cannot_set_up = |error| Error::new(ErrorKind::Connection, format!("cannot set up HTTP: {}", explain(error)));
    if let Some(proxy) = &settings.proxy {
        builder = builder.proxy(Proxy::all(proxy.clone()).map_err(cannot_set_up)?);
    }
    builder.build().map_err(cannot_set_up)
}

/// Sends what `request` builds for each attempt, counted from 0, until it gets an answer that is not a passing fault.
pub(crate) async fn send(attempts: u32, request: impl Fn(u32) -> RequestBuilder) -> Result<Response> {
    let (mut attempt, mut waits) = (0, backoff(Duration::from_millis(100), Duration::from_secs(10)));
    loop {
        let (client, built) = request(attempt).build_split();
        let built = built.map_err(|error| Error::new(ErrorKind::Connection, explain(error)))?;
        let host = built.url().host_str().unwrap_or_default().to_owned();
        let (fault, asked_wait) = match client.execute(built).await {
            Ok(response) if is_passing(response.status()) => {
                let seconds =
                    response.headers().get(RETRY_AFTER).and_then(|wait| wait.to_str().ok()?.parse::<u64>().ok());
                (
                    format!("it answered {}", response.status()),
                    seconds.map(|seconds| Duration::from_secs(seconds.min(60))),
                )
            }
            Ok(response) => {
                let status = response.status();
                match response.bytes().await {
                    Ok(body) => return Ok(Response { status, body }),
                    Err(error) => (explain(error), None),
                }
            }
            Err(error) => (explain(error), None),
        };
        attempt += 1;
        if attempt >= attempts {
            return Err(Error::connection(
                format!("cannot reach {host}: {fault}"),
                "check the account's name, the network and the account's network policy",
            )
            .transient());
        }
        let wait = asked_wait.or(waits.next()).unwrap_or_default();
        debug!(fault, ?wait, "repeating a request");
        tokio::time::sleep(wait).await;
    }
}

/// Whether the status is of a passing fault. Snowflake's drivers also repeat a request after 400, 403 and 405, which
/// its proxies give in passing.
fn is_passing(status: StatusCode) -> bool {
    status.is_server_error() || [400, 403, 405, 408, 429].contains(&status.as_u16())
}

/// The deepest cause, without the URL, which may be signed.
pub(crate) fn explain(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
