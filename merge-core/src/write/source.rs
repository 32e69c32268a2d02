//! A write's input as it was given, and its way to a binding: through its expressions and its look-ups.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use tokio::task::spawn_blocking;
use tracing::{Instrument, debug_span};

use super::lookup::{Filler, columns_with_lookups, in_their_order};
use crate::bind::{Binding, keep_order_types, parse_values, survey, widen};
use crate::contract::{Destination, Error, Result};
use crate::destinations::blocking;
use crate::input::{Budget, Input, Spool};
use crate::modes::adopt;
use crate::record::Recalled;
use crate::shape::{Language, Operands, Shaping, with_own_names};
use crate::spec::{SchemaPolicy, Write, without_placeholders};

/// An input that has its write's names, and has not been read yet.
pub(crate) struct Unread {
    input: Input,
    shaping: Shaping,
}

#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) given: Arc<Spool>,
    pub(crate) shaping: Arc<Shaping>,
    pub(crate) budget: Budget,
}

impl Unread {
    pub(crate) fn new(input: Input, write: &mut Write, language: Option<&dyn Language>) -> Result<Self> {
        Ok(Self { shaping: Shaping::parse(write, language)?, input: with_own_names(input, write)? })
    }

    /// Binds the write by the names of the columns alone.
    pub(crate) fn bind(&self, write: &Write, recalled: &Recalled, destination: &dyn Destination) -> Result<Binding> {
        let schema = shaped_schema(&self.input.schema, &self.shaping, write, recalled)?;
        Binding::new(&recalled.complete(write, Some(&schema))?, &schema, &[], recalled.table.clone(), destination)
    }

    pub(crate) async fn read(self, write: &Write, budget: Budget, is_keyed: bool) -> Result<Source> {
        let is_keyed = is_keyed && !self.input.provenance.has_distinct_keys;
        let given = Spool::fill(without_placeholders(self.input, write), budget.input(is_keyed)).await?;
        if given.rows > 0 && given.schema.fields().is_empty() {
            return Err(Error::schema("the input has rows but no columns", "check that it is the right input"));
        }
        Ok(Source { given: given.into(), shaping: self.shaping.into(), budget })
    }
}

fn shaped_schema(input: &Schema, shaping: &Shaping, write: &Write, recalled: &Recalled) -> Result<Schema> {
    columns_with_lookups(shaping.schema(input, write.columns_of(recalled.table.as_ref()))?, write)
}

/// What a pass over the look-ups ends with.
enum Shaped {
    Whole(Arc<Spool>),
    /// The rows that a dimension must get first.
    Placeholders(Box<(Write, RecordBatch)>),
}

impl Source {
    /// The input with its derived and looked-up columns, and without the rows that are filtered out.
    pub(crate) async fn shape(
        &self,
        write: &Write,
        recalled: &Recalled,
        destination: &dyn Destination,
    ) -> Result<Arc<Spool>> {
        match self.shape_until(None, write, recalled, destination).await? {
            Shaped::Whole(spool) => Ok(spool),
            Shaped::Placeholders(_) => Ok(Arc::clone(&self.given)),
        }
    }

    /// The placeholders that the look-up of a column needs, with their write, unless it needs none.
    pub(super) async fn placeholders(
        &self,
        column: &str,
        write: &Write,
        recalled: &Recalled,
        destination: &dyn Destination,
    ) -> Result<Option<(Write, RecordBatch)>> {
        Ok(match self.shape_until(Some(column), write, recalled, destination).await? {
            Shaped::Placeholders(own) => Some(*own),
            Shaped::Whole(_) => None,
        })
    }

    async fn shape_until(
        &self,
        last: Option<&str>,
        write: &Write,
        recalled: &Recalled,
        destination: &dyn Destination,
    ) -> Result<Shaped> {
        let mut spool = Arc::clone(&self.given);
        if spool.schema.fields().is_empty() || !self.shaping.is_needed() && write.lookup.is_empty() {
            return Ok(Shaped::Whole(spool));
        }
        let write = recalled.complete(write, Some(&shaped_schema(&spool.schema, &self.shaping, write, recalled)?))?;
        let known = write.columns_of(recalled.table.as_ref());
        let operands = |spool| Operands::new(spool, write.clone(), known.to_vec(), recalled.profile.guesses.clone());
        if self.shaping.is_needed() {
            let (shaping, operands) = (Arc::clone(&self.shaping), operands(spool));
            let memory = self.budget.input(write.is_keyed());
            spool = blocking(move || shaping.apply(&operands, memory)).instrument(debug_span!("shape")).await?.into();
        }
        for (name, lookup) in in_their_order(&write) {
            let pass = async {
                let filler = Filler::new(destination, (name, lookup), operands(Arc::clone(&spool))).await?;
                if last != Some(name) {
                    return Ok(Shaped::Whole(filler.fill(destination, self.budget).await?.into()));
                }
                let placeholders = filler.placeholders(destination, self.budget).await?;
                Ok(placeholders.map_or(Shaped::Whole(Arc::clone(&spool)), |own| Shaped::Placeholders(own.into())))
            };
            let shaped = pass.instrument(debug_span!("look_up", name)).await;
            match shaped.map_err(|error: Error| error.in_column(name))? {
                Shaped::Whole(filled) if last != Some(name) => spool = filled,
                done => return Ok(done),
            }
        }
        Ok(Shaped::Whole(spool))
    }
}

/// Binds a write to its table as that was recalled, and to all of its shaped input.
pub(crate) async fn bind(
    write: &Write,
    spool: &Arc<Spool>,
    recalled: &Recalled,
    destination: &dyn Destination,
) -> Result<Binding> {
    let mut write = recalled.complete(write, Some(&spool.schema))?;
    if let (true, Some(table)) = (write.keeps_history(), &recalled.table) {
        write = adopt(write, table, recalled.profile.kind.history.is_some(), &spool.schema, destination).await?;
    }
    write.check_condition_order()?;
    write.features().try_for_each(|feature| destination.capabilities().require(feature))?;
    let (shared, own, earlier) = (Arc::clone(spool), write.clone(), recalled.profile.guesses.clone());
    let (known, evolves) = (write.columns_of(recalled.table.as_ref()).to_vec(), write.schema == SchemaPolicy::Evolve);
    let adds_columns = known.is_empty() && destination.has_tables() || evolves;
    let surveyed = spawn_blocking(move || survey(&shared, &own, &known, adds_columns, &earlier))
        .instrument(debug_span!("survey"))
        .await??;
    let mut binding = Binding::new(&write, &spool.schema, &surveyed, recalled.table.clone(), destination)?;
    if evolves && binding.before.is_some() {
        binding = widen(binding, Arc::clone(spool), destination).await?;
    }
    parse_values(&mut binding, spool, destination).await?;
    binding.remembers = recalled.remembers(&binding);
    if binding.remembers {
        let (earlier, spool) = (recalled.index.order_types(&binding)?, Arc::clone(spool));
        binding = blocking(move || keep_order_types(&mut binding, &earlier, &spool).map(|()| binding)).await?;
        binding.floor = recalled.index.floor(&binding)?;
    }
    Ok(binding)
}
