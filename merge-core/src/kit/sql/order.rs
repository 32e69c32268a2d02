//! The order of a write's statements, such that foreign keys between its tables hold after each.

use crate::contract::{Error, Result};

/// One step on one table. The three are closed on purpose: a connector that ignored a fourth would lose rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Empty the table, if its plan says so, and delete the keys that are appended again.
    MakeRoom,
    /// Delete the other keys.
    Delete,
    /// Run the updates, then the inserts.
    Write,
}

/// The steps of all tables. `parents[t]` lists the tables that table `t` refers to, and `updates[t]`
/// says whether it has any update.
///
/// Deletes come first, children before parents, since a new row may reuse a unique value. But an
/// update may move a child to a new parent, and deleting the old one before that would fail or
/// cascade. So a table whose descendants are updated deletes last.
pub fn order_steps(parents: &[Vec<usize>], updates: &[bool]) -> Vec<(usize, Step)> {
    let parents_first = parents_first(parents);
    let children_first = || parents_first.iter().rev().copied();
    let mut deletes_last = vec![false; parents.len()];
    for table in children_first() {
        if updates[table] || deletes_last[table] {
            parents[table].iter().for_each(|&parent| deletes_last[parent] = true);
        }
    }

    let mut steps = Vec::new();
    for table in children_first() {
        steps.push((table, Step::MakeRoom));
        if !deletes_last[table] {
            steps.push((table, Step::Delete));
        }
    }
    steps.extend(parents_first.iter().map(|&table| (table, Step::Write)));
    steps.extend(children_first().filter(|&table| deletes_last[table]).map(|table| (table, Step::Delete)));
    steps
}

/// The tables, each after those that it refers to. `parents[t]` lists those of table `t`.
pub fn parents_first(parents: &[Vec<usize>]) -> Vec<usize> {
    let mut parents_first: Vec<usize> = Vec::new();
    while parents_first.len() < parents.len() {
        let mut waiting = (0..parents.len()).filter(|table| !parents_first.contains(table));
        let is_ready =
            |table: &usize| parents[*table].iter().all(|parent| parent == table || parents_first.contains(parent));
        // A cycle needs deferred constraints in any order, so it keeps the given one.
        let next = waiting.clone().find(is_ready).or_else(|| waiting.next());
        parents_first.extend(next);
    }
    parents_first
}

/// Checks that no two plans of a write mean the same table, given where a destination has found each.
///
/// # Errors
/// Two of the `places` are equal.
pub fn check_distinct<T: PartialEq>(places: &[T]) -> Result<()> {
    if places.iter().enumerate().all(|(nth, place)| !places[..nth].contains(place)) {
        return Ok(());
    }
    Err(Error::usage("two entries of the write name the same table", "give it all its input in one entry"))
}

#[cfg(test)]
mod tests {
    use super::Step::{Delete, MakeRoom, Write};
    use super::*;

    #[test]
    fn parents_are_written_first_and_deleted_from_last() {
        let child_then_parent = [vec![1], vec![]];
        let steps = order_steps(&child_then_parent, &[false, true]);
        assert_eq!(steps, [(0, MakeRoom), (0, Delete), (1, MakeRoom), (1, Delete), (1, Write), (0, Write)]);
        let steps = order_steps(&child_then_parent, &[true, false]);
        assert_eq!(steps, [(0, MakeRoom), (0, Delete), (1, MakeRoom), (1, Write), (0, Write), (1, Delete)]);
    }

    #[test]
    fn a_cycle_still_gets_every_step() {
        assert_eq!(order_steps(&[vec![1], vec![0]], &[true, true]).len(), 6);
    }
}
