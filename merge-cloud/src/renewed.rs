//! A credential that expires, and is fetched again shortly before.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::Mutex;

/// Enough for a request to be signed and retried.
const MARGIN: Duration = Duration::from_mins(5);

/// It holds the credential, and the time from which another is due.
pub(crate) struct Renewed<T>(Mutex<Option<(Arc<T>, Option<SystemTime>)>>);

impl<T> Renewed<T> {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// `fetch` gives a new credential, and its end if it has one. `store` names the cloud in an error.
    pub(crate) async fn get(
        &self,
        store: &'static str,
        fetch: impl Future<Output = Result<(T, Option<SystemTime>), String>>,
    ) -> object_store::Result<Arc<T>> {
        let mut held = self.0.lock().await;
        if let Some((credential, due)) = held.as_ref()
            && due.is_none_or(|due| SystemTime::now() < due)
        {
            return Ok(Arc::clone(credential));
        }
        let failed = |cause: String| object_store::Error::Generic { store, source: cause.into() };
        let (credential, end) = fetch.await.map_err(failed)?;
        let due = end.map(|end| end - MARGIN.min(end.duration_since(SystemTime::now()).unwrap_or_default() / 2));
        Ok(Arc::clone(&held.insert((Arc::new(credential), due)).0))
    }
}

impl<T> std::fmt::Debug for Renewed<T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Renewed")
    }
}
