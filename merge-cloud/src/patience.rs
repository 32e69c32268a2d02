//! How long a store is waited for: minutes while it answers that it is busy, and seconds if it never answers at all.

use std::time::{Duration, Instant};

use merge_core::async_trait;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};
use parking_lot::Mutex;

/// How long requests may go on failing without any reply: before the first reply, and after it.
const SILENCE_AT_START: Duration = Duration::from_secs(2);
const SILENCE_LATER: Duration = Duration::from_secs(60);

/// About three minutes of retries. The time counts from a request's start, and so must be far above its own limit.
pub(crate) fn retries() -> RetryConfig {
    // Each wait is drawn from up to `base` times the last. With the default of 2, they hardly grow.
    let backoff =
        BackoffConfig { init_backoff: Duration::from_millis(100), max_backoff: Duration::from_secs(10), base: 4.0 };
    RetryConfig { backoff, max_retries: 30, retry_timeout: Duration::from_hours(1) }
}

/// The limit covers a request's whole body, which is some megabytes. Whoever names a plain HTTP endpoint means it.
pub(crate) fn client_options(endpoint: Option<&str>) -> ClientOptions {
    let is_plain = endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"));
    ClientOptions::new().with_timeout(Duration::from_mins(5)).with_allow_http(is_plain)
}

/// Makes clients that end the retries when a server stays silent.
#[derive(Debug)]
pub(crate) struct Patient;

impl HttpConnector for Patient {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Watched { client, silence: Mutex::new(Silence { since: None, limit: SILENCE_AT_START }) }))
    }
}

#[derive(Debug)]
struct Watched {
    client: HttpClient,
    silence: Mutex<Silence>,
}

#[derive(Debug)]
struct Silence {
    /// The first failure after the last reply.
    since: Option<Instant>,
    limit: Duration,
}

#[async_trait]
impl HttpService for Watched {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let reply = self.client.execute(request).await;
        let mut silence = self.silence.lock();
        match reply {
            Ok(reply) => {
                *silence = Silence { since: None, limit: SILENCE_LATER };
                Ok(reply)
            }
            // An error of this kind is not retried.
            Err(error) if silence.since.get_or_insert_with(Instant::now).elapsed() > silence.limit => {
                Err(HttpError::new(HttpErrorKind::Unknown, error))
            }
            Err(error) => Err(error),
        }
    }
}
