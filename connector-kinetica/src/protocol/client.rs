//! Calls to a Kinetica server: Avro over HTTP, each with a timeout.

use std::time::Duration;

use bytes::Bytes;
use merge_core::kit::{backoff, redact_reply};
use merge_core::{Error, ErrorKind, Result};
use reqwest::StatusCode;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use secrecy::ExposeSecret;
use tracing::{Instrument, debug, debug_span};

use super::avro::{Reader, Request};
use super::settings::{Credential, Settings};

const AVRO: &str = "application/octet-stream";
/// What a server says that is starting, stopping or failing over.
const UNAVAILABLE: [&str; 6] = [
    "Kinetica is exiting",
    "Kinetica is offline",
    "System shutting down",
    "system-limited-fatal",
    "Draining HA queue",
    "Query planner is not running",
];

/// A client of one server. An error of kind [`ErrorKind::Connection`] that is transient means that no answer came, and
/// so that the request may or may not have taken effect. Any other is the server's refusal.
pub(crate) struct Client {
    pub(crate) settings: Settings,
    http: reqwest::Client,
}

impl Client {
    /// A client for the server. It blocks, to read the system's certificates.
    pub(crate) fn new(settings: Settings) -> Result<Self> {
        let http = reqwest::Client::builder()
            .user_agent(concat!("mergesink/", env!("CARGO_PKG_VERSION")))
            .tls_built_in_root_certs(settings.server.scheme() == "https")
            // Another cluster of a ring may not have the stage yet.
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(settings.timeout.min(Duration::from_secs(30)))
            .timeout(settings.timeout)
            .build();
        let http = http.map_err(|error| Error::new(ErrorKind::Connection, format!("cannot set up HTTP: {error}")))?;
        Ok(Self { settings, http })
    }

    /// Sends a request that does no harm when repeated, and repeats it while no answer comes.
    pub(crate) async fn ask(&self, endpoint: &str, request: Request) -> Result<Bytes> {
        let body = Bytes::from(request.0);
        let mut waits =
            backoff(Duration::from_millis(150), Duration::from_secs(9)).take(self.settings.max_retries as usize);
        loop {
            match self.post(endpoint, body.clone()).await {
                Err(error)
                    if error.is_transient()
                        && let Some(wait) = waits.next() =>
                {
                    debug!(%error, "repeating a request");
                    tokio::time::sleep(wait).await;
                }
                answer => return answer,
            }
        }
    }

    /// For a request that must not take effect twice.
    pub(crate) async fn send_once(&self, endpoint: &str, request: Request) -> Result<Bytes> {
        self.post(endpoint, request.0.into()).await
    }

    /// The reply inside the envelope.
    async fn post(&self, endpoint: &str, body: Bytes) -> Result<Bytes> {
        let url = format!("{}{}", self.settings.server, endpoint.trim_start_matches('/'));
        let request = self.http.post(url).header(CONTENT_TYPE, AVRO).header(ACCEPT, AVRO).body(body);
        let request = match &self.settings.credential {
            Credential::None => request,
            Credential::Basic { user, password } => request.basic_auth(user, Some(password.expose_secret())),
            Credential::Bearer(token) => request.bearer_auth(token.expose_secret()),
        };
        let exchange = async {
            let response = request.send().await?;
            Ok((response.status(), response.bytes().await?))
        };
        let (status, body) =
            exchange.instrument(debug_span!("call", endpoint)).await.map_err(|error: reqwest::Error| {
                let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
                self.unanswered(&causes.last().map(ToString::to_string).unwrap_or_default())
            })?;
        let mut envelope = Reader(&body);
        let fields = (|| Ok::<_, Error>((envelope.text()?, envelope.text()?, envelope.text()?, envelope.bytes()?)))();
        match fields {
            _ if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&status) => Err(Error::connection(
                format!("Kinetica refused the credentials: {status}"),
                "check -o user and MERGESINK_PASSWORD, or the token",
            )),
            Ok((outcome, _, _, data)) if outcome == "OK" && status.is_success() => Ok(body.slice_ref(data)),
            Ok((outcome, message, ..)) if outcome == "ERROR" && status.is_server_error() => {
                Err(self.unanswered(&message))
            }
            Ok((outcome, message, ..)) if outcome == "ERROR" => Err(self.refusal(&message)),
            _ if status.is_server_error() => Err(self.unanswered(&format!("it answered {status}"))),
            _ => Err(Error::connection(
                format!("{} answered {status}, and not as Kinetica does", self.settings.server),
                "check the URL: the usual port is 9191, and a proxy may need a path such as /gpudb-0",
            )),
        }
    }

    /// The error for a message of the server's.
    pub(crate) fn refusal(&self, message: &str) -> Error {
        if UNAVAILABLE.iter().any(|words| message.contains(words)) {
            return self.unanswered(message);
        }
        Error::new(ErrorKind::Destination, format!("Kinetica says: {}", self.without_secret(message)))
    }

    fn unanswered(&self, why: &str) -> Error {
        Error::connection(
            format!("{} is not available: {}", self.settings.server, self.without_secret(why)),
            "check the URL and the server, or raise -o timeout_sec",
        )
        .transient()
    }

    fn without_secret(&self, message: &str) -> String {
        let secret = match &self.settings.credential {
            Credential::Basic { password: secret, .. } | Credential::Bearer(secret) => Some(secret.expose_secret()),
            Credential::None => None,
        };
        redact_reply(message, secret)
    }
}

/// A name for a job, a stage or a batch, which no other has.
pub(crate) fn new_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
