//! One session with Snowflake: its login, its statements one at a time, and its end.

use std::sync::Arc;
use std::time::Duration;

use merge_core::kit::{backoff, redact_reply};
use merge_core::{Error, Name, Result};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value, json};
use tokio::time::Instant;
use tracing::{Instrument, debug_span};
use url::Url;
use uuid::Uuid;

use super::account::{ATTEMPTS, Account, State};
use super::failure::{self, TOKEN_EXPIRED, unexpected};
use super::http::Reply;
use super::rows::Rows;

const STILL_RUNNING: [&str; 2] = ["333333", "333334"];

/// A session. Dropping it cancels its running statement and ends the session, which rolls back and drops what was temporary.
pub(crate) struct Connection {
    pub(crate) account: Arc<Account>,
    pub(crate) database: Option<String>,
    pub(crate) schema: Option<String>,
    /// The last statement's number. Holding it is the turn to run one.
    sequence: tokio::sync::Mutex<u64>,
    state: Mutex<State>,
}

impl Connection {
    pub(crate) async fn open(account: &Arc<Account>) -> Result<Arc<Self>> {
        let settings = &account.settings;
        let user = settings.user.as_deref().unwrap_or_default();
        let (authenticator, field, secret) = settings.credential.for_login(&settings.account, user)?;
        let mut body = json!({"data": {
            "ACCOUNT_NAME": settings.account,
            "LOGIN_NAME": settings.user,
            "AUTHENTICATOR": authenticator,
            "CLIENT_APP_ID": settings.client.0,
            "CLIENT_APP_VERSION": settings.client.1,
            "CLIENT_ENVIRONMENT": {"APPLICATION": "mergesink", "OS": std::env::consts::OS},
            "SESSION_PARAMETERS": settings.session_parameters,
        }});
        body["data"][field] = secret.expose_secret().into();
        body["data"]["SESSION_PARAMETERS"]["QUERY_TAG"] = settings.query_tag.as_str().into();
        let mut url = account.url("/session/v1/login-request");
        let names = [
            ("databaseName", &settings.database),
            ("schemaName", &settings.schema),
            ("warehouse", &settings.warehouse),
            ("roleName", &settings.role),
        ];
        url.query_pairs_mut().extend_pairs(names.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))));

        let no_token = SecretString::default();
        let login = account.call(&url, Uuid::new_v4(), 3, &no_token, Some(&body)).instrument(debug_span!("login"));
        let limit = Some(settings.options.connection_timeout_sec).filter(|seconds| *seconds > 0).unwrap_or(u32::MAX);
        let reply = tokio::time::timeout(Duration::from_secs(limit.into()), login).await.map_err(|_| {
            Error::connection(
                format!("{} did not answer the login in {limit} s", settings.server),
                "check the network, or raise -o connection_check_timeout_sec",
            )
            .transient()
        })??;
        let Some(token) = reply.data["token"].as_str().filter(|_| reply.success) else {
            let cause = redact_reply(&failure::quote(&reply), [secret.expose_secret()]);
            return Err(Error::connection(
                format!("Snowflake refused the login: {cause}"),
                "check the account, the user, the role and the credential; an authentication policy that admits only some drivers needs -o client_app_id",
            ));
        };
        // The server leaves out a name that it cannot find, and then a statement says so better than we could.
        let current = |field: &str, given: &Option<String>| {
            let known = reply.data["sessionInfo"][field].as_str().map(str::to_owned);
            known.or_else(|| Some(Name::parse(given.as_ref()?).folded()))
        };
        let master_token = reply.data["masterToken"].as_str().unwrap_or_default().into();
        Ok(Arc::new(Self {
            account: Arc::clone(account),
            database: current("databaseName", &settings.database),
            schema: current("schemaName", &settings.schema),
            sequence: tokio::sync::Mutex::new(0),
            state: Mutex::new(State { token: token.into(), master_token, ..State::default() }),
        }))
    }

    /// Gives the statements from now on `transaction_timeout_sec` in all.
    pub(crate) fn start_clock(&self) {
        self.state.lock().deadline =
            self.account.settings.options.transaction_timeout.map(|timeout| Instant::now() + timeout);
    }

    /// Runs a statement with text for its `?`s, and returns its rows.
    pub(crate) async fn execute(&self, sql: &str, values: &[&str]) -> Result<Rows> {
        let bindings = values.iter().map(|value| json!({"type": "TEXT", "value": value}));
        Rows::of(&self.account, self.submit(sql, bindings.collect(), ATTEMPTS).await?)
    }

    /// The same, but a refusal with one of these codes gives `None`.
    pub(crate) async fn execute_unless(&self, sql: &str, codes: &[&str]) -> Result<Option<Rows>> {
        let reply = self.submit(sql, Vec::new(), ATTEMPTS).await?;
        (!codes.contains(&reply.code())).then(|| Rows::of(&self.account, reply)).transpose()
    }

    /// Runs a statement to its end. An error means that no answer came; a refusal is a reply.
    pub(crate) async fn submit(&self, sql: &str, bindings: Vec<Value>, attempts: u32) -> Result<Reply> {
        let mut sequence = self.sequence.lock().await;
        *sequence += 1;
        let mut body = json!({"sqlText": sql, "sequenceId": *sequence, "parameters": {"QUERY_TAG": self.account.settings.query_tag}});
        if !bindings.is_empty() {
            body["bindings"] = (1..).map(|number: u32| number.to_string()).zip(bindings).collect::<Map<_, _>>().into();
        }
        let (id, deadline) = (Uuid::new_v4(), self.state.lock().deadline);
        let timed_out = || {
            Error::destination(
                "the transaction ran out of time",
                "write less at once, or raise -o transaction_timeout_sec",
            )
        };
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Err(timed_out());
        }
        self.state.lock().running = Some((id, sql.to_owned()));
        let run = self.run(id, &body, attempts).instrument(debug_span!("statement", sql));
        let reply = match deadline {
            Some(deadline) => tokio::time::timeout_at(deadline, run).await.map_err(|_| timed_out())??,
            None => run.await?,
        };
        self.state.lock().running = None;
        Ok(reply)
    }

    async fn run(&self, id: Uuid, body: &Value, attempts: u32) -> Result<Reply> {
        let mut reply = self.call(&self.account.url("/queries/v1/query-request"), id, attempts, Some(body)).await?;
        let mut pauses =
            [Duration::ZERO].into_iter().chain(backoff(Duration::from_millis(15), Duration::from_millis(600)));
        while STILL_RUNNING.contains(&reply.code()) {
            let path =
                reply.data["getResultUrl"].as_str().ok_or_else(|| unexpected("a running query has no address"))?;
            tokio::time::sleep(pauses.next().unwrap_or_default()).await;
            reply = self.call(&self.account.url(path), Uuid::new_v4(), ATTEMPTS, None).await?;
        }
        Ok(reply)
    }

    /// Renews the session's token if it has expired.
    async fn call(&self, url: &Url, id: Uuid, attempts: u32, body: Option<&Value>) -> Result<Reply> {
        let (token, master_token) = {
            let state = self.state.lock();
            (state.token.clone(), state.master_token.clone())
        };
        let reply = self.account.call(url, id, attempts, &token, body).await?;
        if reply.code() != TOKEN_EXPIRED {
            return Ok(reply);
        }
        let (renewal_url, renewal) = (
            self.account.url("/session/token-request"),
            json!({"oldSessionToken": token.expose_secret(), "requestType": "RENEW"}),
        );
        let renewed = self.account.call(&renewal_url, Uuid::new_v4(), ATTEMPTS, &master_token, Some(&renewal)).await?;
        let Some(token) = renewed.data["sessionToken"].as_str().map(SecretString::from) else {
            return Err(failure::of_statement(&renewed));
        };
        {
            let mut state = self.state.lock();
            state.token = token.clone();
            state.master_token = renewed.data["masterToken"].as_str().map_or(master_token, SecretString::from);
        }
        self.account.call(url, id, attempts, &token, body).await
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.state.lock().token.expose_secret().is_empty()
    }

    /// Does what dropping it does, and waits for that.
    pub(crate) async fn close(&self) {
        let state = std::mem::take(&mut *self.state.lock());
        self.account.close(state).await;
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let (account, state) = (Arc::clone(&self.account), std::mem::take(&mut *self.state.lock()));
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { account.close(state).await });
        }
    }
}
