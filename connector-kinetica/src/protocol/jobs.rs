//! Runs long requests as jobs, so that no call has to outlast its timeout and another writer can wait for them.

use std::time::Duration;

use bytes::Bytes;
use merge_core::Result;
use merge_core::kit::backoff;
use serde_json::Value;
use tracing::debug;

use super::avro::{Reader, Request, unexpected};
use super::client::{Client, new_id};

/// A job by its id, or by the tag that it was submitted with where the id was never heard.
#[derive(Clone, Copy)]
pub(crate) enum Job<'a> {
    Id(i64),
    Tag(&'a str),
}

/// The request of `/execute/sql` for one statement with one row of results at most.
pub(crate) fn statement(sql: &str) -> Request {
    debug!(sql, "running a statement");
    // A cached count would not show what a cut statement has done, and a stage is not sharded as its target is.
    let options = [("results_caching", "false"), ("distributed_joins", "true"), ("distributed_operations", "true")];
    Request::default().text(sql).long(0).long(1).text("json").text("").nothing().map(&options)
}

impl Client {
    /// Submits a job. Returns its id. It is sent once: a second job would do the work again.
    pub(crate) async fn submit(&self, endpoint: &str, request: Request, tag: &str) -> Result<i64> {
        let job = Request::default().text(endpoint).text("binary").text(request.0).text("").map(&[("job_tag", tag)]);
        Reader(&self.send_once("/create/job", job).await?).long()
    }

    /// The job's reply, or `None` while it runs.
    pub(crate) async fn poll(&self, job: Job<'_>) -> Result<Option<Bytes>> {
        let request = match job {
            Job::Id(id) => Request::default().long(id).nothing(),
            Job::Tag(tag) => Request::default().long(-1).map(&[("job_tag", tag)]),
        };
        let reply = self.ask("/get/job", request).await?;
        let mut fields = Reader(&reply);
        let (_endpoint, status, is_running, _progress) =
            (fields.text()?, fields.text()?, fields.flag()?, fields.long()?);
        let (is_successful, _encoding, response, _as_json) =
            (fields.flag()?, fields.text()?, fields.bytes()?, fields.text()?);
        match status.as_str() {
            _ if is_running => Ok(None),
            "RUNNING" => Ok(None),
            "DONE" if is_successful => Ok(Some(reply.slice_ref(response))),
            _ => Err(self.refusal(
                &fields.map(Reader::text)?.remove("error_message").unwrap_or_else(|| format!("the job is {status}")),
            )),
        }
    }

    pub(crate) async fn wait(&self, job: Job<'_>) -> Result<Bytes> {
        let mut pauses = backoff(Duration::from_millis(1), Duration::from_millis(330));
        loop {
            if let Some(reply) = self.poll(job).await? {
                return Ok(reply);
            }
            tokio::time::sleep(pauses.next().unwrap_or_default()).await;
        }
    }

    pub(crate) async fn run(&self, endpoint: &str, request: Request) -> Result<Bytes> {
        self.wait(Job::Id(self.submit(endpoint, request, &new_id()).await?)).await
    }

    /// Runs a statement. Returns the number of rows affected.
    pub(crate) async fn execute(&self, sql: &str) -> Result<u64> {
        Reader(&self.run("/execute/sql", statement(sql)).await?).count()
    }

    /// The first row of a SELECT, if there is one.
    pub(crate) async fn select(&self, sql: &str) -> Result<Option<Vec<Value>>> {
        let reply = self.run("/execute/sql", statement(sql)).await?;
        let mut fields = Reader(&reply);
        let (_affected, _schema, _binary) = (fields.long()?, fields.bytes()?, fields.bytes()?);
        let columns: Value = serde_json::from_slice(fields.bytes()?).map_err(unexpected)?;
        let row: Vec<Value> =
            (1..).map_while(|number| columns.get(format!("column_{number}"))?.get(0).cloned()).collect();
        Ok(Some(row).filter(|row| !row.is_empty()))
    }

    /// Runs `SELECT COUNT(*) FROM` and then `from`.
    pub(crate) async fn count(&self, from: &str) -> Result<u64> {
        let row = self.select(&format!("SELECT COUNT(*) FROM {from}")).await?;
        row.and_then(|row| row[0].as_u64()).ok_or_else(|| unexpected("a count is no number"))
    }
}
