//! Reads a job's inputs for something else than a write: to compare them with their tables, or to erase their keys.

use merge_core::{Erased, Error, Input, Result, Sink, Verification, Write};

use super::definition::Job;
use super::feed::Feed;
use super::sources::Purpose;
use crate::connectors::Connectors;

impl Job {
    /// Compares each table with its input, as [`Sink::verify`] does.
    ///
    /// # Errors
    /// As there, or an input cannot be read.
    pub async fn verify(&self, connectors: &Connectors) -> Result<Vec<Verification>> {
        self.for_each_input(connectors, async |sink, write, input| sink.verify(write, input).await).await
    }

    /// Erases the keys of each table's input, as [`Sink::erase`] does.
    ///
    /// # Errors
    /// As there, or an input cannot be read.
    pub async fn erase(&self, connectors: &Connectors) -> Result<Vec<Erased>> {
        self.for_each_input(connectors, async |sink, write, input| sink.erase(write, input).await).await
    }

    async fn for_each_input<T>(
        &self,
        connectors: &Connectors,
        task: impl AsyncFn(&Sink, &Write, Input) -> Result<T>,
    ) -> Result<Vec<T>> {
        if self.options.is_stream() && !self.options.replicate {
            return Err(Error::usage("a stream has no end to go by", "leave --stream out"));
        }
        let sink = connectors.open(&self.to, self.destination_options.clone()).await?;
        let (sink, mut done) = (self.memory_limit.into_iter().fold(sink, Sink::with_memory_limit), Vec::new());
        for feed in Feed::all_of(self) {
            feed.validate()?;
            for (_, write, input) in feed.open(&sink, connectors.sources, Purpose::Task).await? {
                let outcome = task(&sink, &write, input).await;
                done.push(outcome.map_err(|error| self.explain(error))?);
            }
        }
        Ok(done)
    }
}
