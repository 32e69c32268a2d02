//! One Spark Connect session: its settings, and statements that outlast a dropped connection.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use bytes::Bytes;
use merge_core::kit::backoff;
use merge_core::{Error, ErrorKind, Result};
use merge_lake::storage::wait;
use spark_connect_proto as proto;
use spark_connect_proto::execute_plan_response::ResponseType;
use spark_connect_proto::spark_connect_service_client::SparkConnectServiceClient;
use spark_connect_proto::{config_request, execute_plan_request, interrupt_request};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Status};
use tracing::{debug, warn};
use uuid::Uuid;

use super::address::Address;

/// With waits that double from 100 ms, a connection has about half a minute to come back.
const REATTACHES: u32 = 8;
/// A first session may have to wait for the engine's start.
const SETTINGS_TIME: Duration = Duration::from_secs(120);
const CLEANUP_TIME: Duration = Duration::from_secs(2);

pub(super) struct Connection {
    address: Address,
    channel: Channel,
}

impl Connection {
    /// A connection to the address. It blocks, and connects on first use.
    pub(super) fn new(address: Address) -> Result<Arc<Self>> {
        let build = |address: &Address| {
            let scheme = if address.uses_tls { "https" } else { "http" };
            let mut endpoint = Endpoint::from_shared(format!("{scheme}://{}", address.authority))?
                .connect_timeout(Duration::from_secs(20))
                .tcp_keepalive(Some(Duration::from_secs(30)))
                .tcp_keepalive_interval(Some(Duration::from_secs(10)));
            if address.uses_tls {
                endpoint = endpoint.tls_config(ClientTlsConfig::new().with_native_roots())?;
            }
            Ok(endpoint.connect_lazy())
        };
        wait(async move {
            let channel = build(&address).map_err(|error: tonic::transport::Error| {
                Error::new(ErrorKind::Usage, format!("the option `engine` cannot be used: {}", root_cause(&error)))
            })?;
            Ok(Arc::new(Self { address, channel }))
        })
    }

    fn client(&self) -> SparkConnectServiceClient<Channel> {
        SparkConnectServiceClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        for (name, value) in &self.address.headers {
            request.metadata_mut().insert(name, value.clone());
        }
        request
    }

    fn error(&self, status: &Status) -> Error {
        let said = status.source().map_or_else(|| status.message().to_owned(), root_cause);
        // Spark adds the statement's whole plan.
        let said = said.split(" SQLSTATE").next().unwrap_or_default();
        let said: String = self.address.without_secrets(said).chars().take(600).collect();
        let engine = format!("the engine at {}", self.address.authority);
        if is_disconnect(status) {
            Error::connection(
                format!("cannot reach {engine}: {said}"),
                "check that it runs, and the host, port and use_ssl of the option `engine`",
            )
        } else if is_refusal(status) {
            Error::destination(format!("{engine} refuses the login: {said}"), "check the token of the option `engine`")
        } else {
            Error::new(ErrorKind::Destination, format!("{engine} says: {said}"))
        }
    }
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// Whether the engine could not be reached. Only a status that the client made up itself has a source.
fn is_disconnect(status: &Status) -> bool {
    status.source().is_some()
        || status.code() == Code::Unavailable
        || status.message().contains("INVALID_CURSOR.DISCONNECTED")
}

fn is_refusal(status: &Status) -> bool {
    matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied)
}

/// One session of the engine. Its methods block. Dropping it ends the session, and with it whatever still runs there.
pub(super) struct Session(Caller);

#[derive(Clone)]
struct Caller {
    connection: Arc<Connection>,
    session_id: String,
}

impl Session {
    pub(super) fn new(connection: &Arc<Connection>) -> Self {
        Self(Caller { connection: Arc::clone(connection), session_id: Uuid::new_v4().to_string() })
    }

    pub(super) fn set(&self, settings: &[(&str, &str)]) -> Result<()> {
        let pair = |(key, value): &(&str, &str)| proto::KeyValue { key: (*key).into(), value: Some((*value).into()) };
        let set = config_request::Set { pairs: settings.iter().map(pair).collect(), silent: None };
        wait(self.0.clone().configure(config_request::operation::OpType::Set(set))).map(drop)
    }

    /// Whether the engine knows the setting. Any name can be set. Only one that the engine knows is modifiable.
    pub(super) fn knows(&self, setting: &str) -> Result<bool> {
        let ask = config_request::IsModifiable { keys: vec![setting.to_owned()] };
        let answers = wait(self.0.clone().configure(config_request::operation::OpType::IsModifiable(ask)))?;
        Ok(answers.iter().any(|answer| answer.value.as_deref() == Some("true")))
    }

    /// Runs a statement, at most once. After [`ErrorKind::Connection`] it may be running still.
    pub(super) fn run(&self, sql: String, wanted: &Wanted) -> Result<Vec<RecordBatch>> {
        debug!(sql, "running on the cluster");
        let (caller, mut wanted, operation_id) = (self.0.clone(), wanted.clone(), Uuid::new_v4().to_string());
        let results = wait(async move {
            tokio::select! {
                biased;
                _ = wanted.changed() => {}
                results = caller.execute(sql, &operation_id) => return results,
            }
            caller.interrupt(operation_id).await;
            Err(Error::new(ErrorKind::Connection, "the write was interrupted"))
        })?;
        let readers = results.iter().map(|stream| StreamReader::try_new(stream.as_ref(), None));
        Ok(readers.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect::<Result<_, _>>()?)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let caller = self.0.clone();
        let _ = wait(async move {
            let release = proto::ReleaseSessionRequest {
                session_id: caller.session_id.clone(),
                user_context: caller.user(),
                ..Default::default()
            };
            let (mut client, request) = (caller.connection.client(), caller.connection.request(release));
            // The engine ends an idle session by itself.
            Ok(timeout(CLEANUP_TIME, client.release_session(request)).await.is_ok())
        });
    }
}

impl Caller {
    fn user(&self) -> Option<proto::UserContext> {
        Some(proto::UserContext { user_id: self.connection.address.user_id.clone(), ..Default::default() })
    }

    async fn configure(self, operation: config_request::operation::OpType) -> Result<Vec<proto::KeyValue>> {
        let request = self.connection.request(proto::ConfigRequest {
            session_id: self.session_id.clone(),
            user_context: self.user(),
            client_type: Some(self.connection.address.user_agent.clone()),
            operation: Some(config_request::Operation { op_type: Some(operation) }),
            ..Default::default()
        });
        let answer = timeout(SETTINGS_TIME, self.connection.client().config(request)).await;
        let answer = answer.unwrap_or_else(|_| Err(Status::unavailable("it does not answer")));
        Ok(answer.map_err(|status| self.connection.error(&status))?.into_inner().pairs)
    }

    /// Runs a statement, and reattaches to it if the connection drops. Each result is an Arrow IPC stream.
    async fn execute(&self, sql: String, operation_id: &str) -> Result<Vec<Bytes>> {
        // Sail runs a statement that comes as a command before it answers, where it cannot be reattached.
        let rel_type = Some(proto::relation::RelType::Sql(proto::Sql { query: sql, ..Default::default() }));
        let root = proto::plan::OpType::Root(proto::Relation { rel_type, ..Default::default() });
        let reattachable =
            execute_plan_request::request_option::RequestOption::ReattachOptions(proto::ReattachOptions {
                reattachable: true,
            });
        let request = self.connection.request(proto::ExecutePlanRequest {
            session_id: self.session_id.clone(),
            user_context: self.user(),
            client_type: Some(self.connection.address.user_agent.clone()),
            operation_id: Some(operation_id.to_owned()),
            plan: Some(proto::Plan { op_type: Some(root) }),
            request_options: vec![execute_plan_request::RequestOption { request_option: Some(reattachable) }],
            ..Default::default()
        });
        let mut client = self.connection.client();
        let (mut results, mut last_response_id, mut failures) = (Vec::new(), None, 0);
        let (mut answer, mut has_begun) = (client.execute_plan(request).await, false);
        loop {
            let is_complete = async {
                let mut responses = answer?.into_inner();
                while let Some(response) = responses.message().await? {
                    (last_response_id, failures) = (Some(response.response_id), 0);
                    match response.response_type {
                        Some(ResponseType::ArrowBatch(batch)) if batch.row_count > 0 => results.push(batch.data),
                        Some(ResponseType::ResultComplete(_)) => return Ok(true),
                        _ => {}
                    }
                }
                Ok::<_, Status>(false)
            };
            match is_complete.await {
                Ok(true) => return Ok(results),
                // Spark ends a stream every two minutes.
                Ok(false) => {}
                Err(status) if is_disconnect(&status) && failures < REATTACHES => {
                    debug!(error = %self.connection.error(&status), "reattaching");
                    sleep(
                        backoff(Duration::from_millis(70), Duration::from_secs(10))
                            .nth(failures as usize)
                            .unwrap_or_default(),
                    )
                    .await;
                    failures += 1;
                }
                Err(status) if failures > 0 && is_forgotten(&status) => {
                    return Err(self.connection.error(&Status::unavailable("it came back without the statement")));
                }
                // A token can expire while the statement runs.
                Err(status) if has_begun && is_refusal(&status) || status.code() == Code::DeadlineExceeded => {
                    return Err(Error::new(ErrorKind::Connection, self.connection.error(&status).to_string()));
                }
                Err(status) => return Err(self.connection.error(&status)),
            }
            has_begun = true;
            let reattach = proto::ReattachExecuteRequest {
                session_id: self.session_id.clone(),
                user_context: self.user(),
                operation_id: operation_id.to_owned(),
                last_response_id: last_response_id.clone(),
                ..Default::default()
            };
            answer = client.reattach_execute(self.connection.request(reattach)).await;
        }
    }

    async fn interrupt(&self, operation_id: String) {
        let request = self.connection.request(proto::InterruptRequest {
            session_id: self.session_id.clone(),
            user_context: self.user(),
            interrupt_type: interrupt_request::InterruptType::OperationId.into(),
            interrupt: Some(interrupt_request::Interrupt::OperationId(operation_id)),
            ..Default::default()
        });
        if !matches!(timeout(CLEANUP_TIME, self.connection.client().interrupt(request)).await, Ok(Ok(_))) {
            warn!("could not interrupt the engine, so its job may still commit");
        }
    }
}

fn is_forgotten(status: &Status) -> bool {
    ["INVALID_HANDLE", "operation not found"].iter().any(|words| status.message().contains(words))
}

/// Closed when the write is given up, so that a statement under way is cancelled.
pub(super) type Wanted = watch::Receiver<()>;
