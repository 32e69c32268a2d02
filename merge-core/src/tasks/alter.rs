//! Renames, drops and retypes a table's columns, and has its record follow.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::retype::{Fingerprints, retyped};
use super::upkeep::{as_task, commit, no_such_table};
use crate::contract::{Column, Destination, Error, Name, Result, Table, TablePlan, suggest};
use crate::destinations::blocking;
use crate::past::NewPast;
use crate::record::{INDEX_KEY, LAST_WRITE_KEY, Profile, Recalled, RecordChange, Task};
use crate::spec::Write;

/// Changes to a table's columns. Each names a column as the table has it now.
///
/// ```
/// let change = merge_core::Alteration::new().rename("town", "city").drop("fax").retype("amount", "decimal(12,2)");
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
#[must_use]
pub struct Alteration {
    /// Columns with their new names.
    pub rename: BTreeMap<String, String>,
    /// Columns to take out.
    pub drop: Vec<String>,
    /// Columns with their new types, as a table definition spells those.
    pub retype: BTreeMap<String, String>,
    /// Whether to check it all, and change nothing.
    pub dry_run: bool,
}

impl Alteration {
    /// No change yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds to [`rename`](field@Self::rename).
    pub fn rename(mut self, column: impl Into<String>, new_name: impl Into<String>) -> Self {
        self.rename.insert(column.into(), new_name.into());
        self
    }

    /// Adds to [`drop`](field@Self::drop).
    pub fn drop(mut self, column: impl Into<String>) -> Self {
        self.drop.push(column.into());
        self
    }

    /// Adds to [`retype`](field@Self::retype).
    pub fn retype(mut self, column: impl Into<String>, new_type: impl Into<String>) -> Self {
        self.retype.insert(column.into(), new_type.into());
        self
    }

    /// Sets [`dry_run`](field@Self::dry_run).
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }
}

/// What an alteration has changed, or would change.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Altered {
    /// The table's name.
    pub table: String,
    /// Each column by its old name and its new one.
    pub renamed: Vec<(String, String)>,
    /// The columns that are gone.
    pub dropped: Vec<String>,
    /// The columns with another type, by their new names.
    pub retyped: Vec<String>,
}

pub(super) async fn alter(destination: &dyn Destination, name: &str, alteration: &Alteration) -> Result<Altered> {
    let recalled = Recalled::read_unchecked(destination, &Write::upsert(name), vec![LAST_WRITE_KEY.to_owned()]).await?;
    let (plan, renamed) = plan(destination, name, &recalled, alteration)?;
    let expected = Fingerprints::expected(destination, &plan).await?;
    let change = change_of_record(destination, &plan, &recalled, &renamed).await?;
    let retyped = plan.widened_columns().iter().map(|column| column.name().to_owned()).collect();
    let altered = Altered { table: destination.display_name(name), renamed, dropped: plan.dropped.clone(), retyped };
    if !alteration.dry_run && (plan.alters() || !altered.renamed.is_empty()) {
        let mut session = destination.begin(std::slice::from_ref(&plan)).await?;
        let checked = expected.check(session.as_mut()).await;
        let update = plan.recalled.as_ref().map(|_| as_task(Task::Alter, change, Default::default())).transpose();
        commit(session, checked.and(update)).await?;
    }
    Ok(altered)
}

/// The plan, and all renames. Those that the table has had already, as in a run that was killed, are not in the plan.
fn plan(
    destination: &dyn Destination,
    name: &str,
    recalled: &Recalled,
    Alteration { rename, drop, retype, .. }: &Alteration,
) -> Result<(TablePlan, Vec<(String, String)>)> {
    let (table, capabilities) = (recalled.table.as_ref().ok_or_else(no_such_table)?, destination.capabilities());
    if rename.is_empty() && drop.is_empty() && retype.is_empty() {
        return Err(Error::usage("there is nothing to alter", "give --rename, --drop or --retype"));
    }
    if capabilities.alterations().is_none() {
        return Err(Error::unsupported(
            "the destination cannot alter a table's columns",
            "alter it with its own tools",
        ));
    }
    let names = table.names();
    let find = |typed: &String| match Name::parse(typed).find(&names)? {
        Some(position) => Ok(names[position].to_owned()),
        None => Err(Error::schema(format!("the table has no column `{typed}`"), suggest(typed, &names))),
    };
    let mut plan = TablePlan {
        reads: true,
        recalled: recalled.answer.clone(),
        ..TablePlan::for_reading(name, Some(table.clone()))
    };
    let is_missed = |(old, new): (&String, &String)| {
        let given = [old, new].map(|typed| Name::parse(typed).as_str().to_owned());
        recalled.missed_renames.contains(&given.into())
    };
    if drop.is_empty() && retype.is_empty() && rename.iter().all(is_missed) {
        return Ok((plan, recalled.missed_renames.clone()));
    }
    recalled.check_names()?;
    plan.dropped = drop.iter().map(find).collect::<Result<std::collections::BTreeSet<_>>>()?.into_iter().collect();
    check_dropped(&plan.dropped, table, recalled)?;

    let spelt = |typed: &str| match Name::parse(typed) {
        name if capabilities.folds_names() => name.folded(),
        name => name.as_str().to_owned(),
    };
    let mut renamed = Vec::<(String, String)>::new();
    for (old, new) in rename {
        let (old, new) = match (find(old), spelt(new)) {
            (Err(_), new) if names.contains(&new.as_str()) && knows(recalled, &spelt(old)) => {
                renamed.push((spelt(old), new));
                continue;
            }
            (old, new) => (old?, new),
        };
        let kept = names.iter().copied().filter(|own| *own != old && !plan.dropped.iter().any(|gone| gone == own));
        let mut taken = kept.chain(renamed.iter().map(|(_, new)| new.as_str()));
        if new.trim().is_empty()
            || taken.any(|own| own.to_lowercase() == new.to_lowercase())
            || plan.dropped.contains(&old)
        {
            let cause = format!("it cannot be called `{new}`: that is taken or empty, or the column is dropped");
            return Err(Error::schema(cause, "choose another name, or alter the table in two steps").in_column(&old));
        }
        capabilities.limits().check_column_name(&new)?;
        plan.renamed.push((old.clone(), new.clone()));
        renamed.push((old, new));
    }
    plan.table.columns = plan.kept_columns();
    plan.table.partition_by.iter_mut().for_each(|name| *name = new_name(&renamed, name));
    for (column, new_type) in retype {
        let name = new_name(&renamed, &find(column)?);
        let position = plan.table.columns.iter().position(|own| own.name() == name && !plan.dropped.contains(&name));
        let position =
            position.ok_or_else(|| Error::usage(format!("`{name}` is both dropped and retyped"), "keep one"))?;
        plan.table.columns[position] = retyped(&plan.table.columns[position], new_type, &plan.table, destination)
            .map_err(|error| error.in_column(&name))?;
    }
    Ok((plan, renamed))
}

/// Whether the record still has a column of this name.
fn knows(recalled: &Recalled, column: &str) -> bool {
    let quoted = crate::record::encode(&column).unwrap_or_default();
    recalled.answer.iter().flat_map(|(_, entries)| entries.values()).any(|json| json.contains(&quoted))
}

fn new_name(renamed: &[(String, String)], name: &str) -> String {
    renamed.iter().find(|(old, _)| old == name).map_or(name, |(_, new)| new).to_owned()
}

fn check_dropped(dropped: &[String], table: &Table, recalled: &Recalled) -> Result<()> {
    for name in dropped {
        let role =
            recalled.profile.kind.role_of(name).or(table.partition_by.contains(name).then_some("its partitions"));
        if let Some(role) = role.or((dropped.len() == table.columns.len()).then_some("its last column")) {
            let cause = format!("the table needs it for {role}");
            return Err(Error::schema(cause, "keep it, or write the other columns to a new table").in_column(name));
        }
    }
    Ok(())
}

async fn change_of_record(
    destination: &dyn Destination,
    plan: &TablePlan,
    recalled: &Recalled,
    renamed: &[(String, String)],
) -> Result<RecordChange> {
    let (Some((_, entries)), Some(before)) = (&recalled.answer, &plan.before) else {
        return Ok(RecordChange::default());
    };
    let (renamed, dropped, table) = (renamed.to_vec(), plan.dropped.clone(), plan.table.clone());
    // The record has the old names, even if the table has the new ones already.
    let is_done = |new: &String| plan.renamed.iter().all(|(_, own)| own != new);
    let done: Vec<_> =
        renamed.iter().filter(|(_, new)| is_done(new)).map(|(old, new)| (new.clone(), old.clone())).collect();
    let with_old_name = |mut column: Column| {
        column.rename(new_name(&done, column.name()));
        column
    };
    let before = Table::new(before.columns.iter().cloned().map(with_old_name).collect());
    let rename = move |name: &str| match dropped.iter().any(|gone| gone == name) {
        true => format!("\u{1}{name}"),
        false => new_name(&renamed, name),
    };
    let profile = Profile::renamed(entries, &rename)?;
    let mut change = RecordChange::default();
    if entries.contains_key(INDEX_KEY) && recalled.index.has_order() {
        let mut past = recalled.index.open_all(destination, plan.name(), &before).await?;
        change =
            blocking(move || past.alter(&table, &rename).and_then(|()| past.change(&NewPast::default(), 0))).await?.0;
    }
    change.entries.extend(profile);
    Ok(change)
}
