//! The requests that all sessions of an account are made of.

use std::time::Duration;

use merge_core::Result;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use reqwest::{Client, RequestBuilder};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::debug;
use url::Url;
use uuid::Uuid;

use super::http::{self, Reply};
use crate::login::Settings;

/// How often a request is sent, which makes about half a minute of waits.
pub(crate) const ATTEMPTS: u32 = 8;

/// The server answers within 45 seconds, if only to say that the query still runs.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// What sessions are opened with.
pub(crate) struct Account {
    pub(crate) settings: Settings,
    pub(crate) http: Client,
}

/// A session, as the server knows it.
#[derive(Default)]
pub(super) struct State {
    /// Empty once the session is closed.
    pub(super) token: SecretString,
    pub(super) master_token: SecretString,
    /// The request id and text of a statement that has not been answered.
    pub(super) running: Option<(Uuid, String)>,
    pub(super) deadline: Option<Instant>,
}

impl Account {
    pub(super) fn url(&self, path: &str) -> Url {
        let mut url = self.settings.server.clone();
        let (path, query) = path.split_once('?').map_or((path, None), |(path, query)| (path, Some(query)));
        url.set_path(path);
        url.set_query(query);
        url
    }

    /// A POST of the body, or a GET without one. Every attempt has the same id, by which the server knows a repeat.
    fn request(&self, url: &Url, id: Uuid, attempt: u32, token: &SecretString, body: Option<&Value>) -> RequestBuilder {
        let mut request = match body {
            Some(body) => self.http.post(url.clone()).header(CONTENT_TYPE, "application/json").body(body.to_string()),
            None => self.http.get(url.clone()),
        };
        request = request.query(&[("requestId", id.to_string()), ("request_guid", Uuid::new_v4().to_string())]);
        if attempt > 0 {
            request = request.query(&[("retry", "true"), ("retryCount", &attempt.to_string())]);
        }
        let authorization = HeaderValue::try_from(format!("Snowflake Token=\"{}\"", token.expose_secret()));
        if !token.expose_secret().is_empty()
            && let Some(mut value) = authorization.ok()
        {
            value.set_sensitive(true);
            request = request.header(AUTHORIZATION, value);
        }
        request.header(ACCEPT, "application/json").timeout(REQUEST_TIMEOUT)
    }

    pub(super) async fn call(
        &self,
        url: &Url,
        id: Uuid,
        attempts: u32,
        token: &SecretString,
        body: Option<&Value>,
    ) -> Result<Reply> {
        http::send(attempts, |attempt| self.request(url, id, attempt, token, body)).await?.into_reply()
    }

    pub(super) async fn close(&self, state: State) {
        if state.token.expose_secret().is_empty() {
            return;
        }
        let abort = state
            .running
            .map(|(id, sql)| ("/queries/v1/abort-request", json!({"sqlText": sql, "requestId": id.to_string()})));
        for (path, body) in abort.into_iter().chain([("/session?delete=true", json!({}))]) {
            let url = self.url(path);
            let call = self.call(&url, Uuid::new_v4(), 1, &state.token, Some(&body));
            if !matches!(tokio::time::timeout(CLOSE_TIMEOUT, call).await, Ok(Ok(reply)) if reply.success) {
                debug!(path, "left the session for the server to end");
            }
        }
    }
}
