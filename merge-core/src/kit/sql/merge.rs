//! A whole change set as one MERGE, for databases that enforce no uniqueness.

use super::shape::Shape;
use super::statements::{Statements, list};
use crate::contract::Action;

impl Statements<'_> {
    /// Applies all of the numbered shapes.
    ///
    /// A key may have both an update and an insert, which would be an ambiguous match. So an insert is
    /// left out beforehand if its key is stored, and like an append it never joins. A key may also be
    /// deleted and appended, which a unique index would refuse or not by the order of the rows.
    pub fn merge(&self, shapes: &[(usize, &Shape)]) -> String {
        self.render_merge(shapes, None)
    }

    /// The same, with a `condition` of the caller's at the start of its join. That must be true for every row.
    pub fn merge_also_on(&self, shapes: &[(usize, &Shape)], condition: &str) -> String {
        self.render_merge(shapes, Some(condition.to_owned()))
    }

    fn render_merge(&self, shapes: &[(usize, &Shape)], condition: Option<String>) -> String {
        let with = |actions: &[Action]| -> Vec<(usize, &Shape)> {
            shapes.iter().copied().filter(|(_, shape)| actions.contains(&shape.action)).collect()
        };
        let (inserts, joined) = (with(&[Action::Insert]), with(&[Action::Delete, Action::Update, Action::Upsert]));
        let unconditional = with(&[Action::Delete, Action::Update, Action::Upsert, Action::Append]);
        let sources = (!unconditional.is_empty())
            .then(|| format!("{} s WHERE {}", self.stage, is_one_of(&unconditional)))
            .into_iter();
        let sources = sources.chain(inserts.iter().map(|(number, shape)| self.new_rows(*number, shape)));
        let sources: Vec<String> = sources.map(|rows| format!("SELECT * FROM {rows}")).collect();

        let key = shapes.iter().map(|(_, shape)| shape.key.as_slice()).find(|key| !key.is_empty()).unwrap_or_default();
        let mut conditions: Vec<String> =
            condition.into_iter().chain(key.iter().map(|(name, _)| self.joins_on(name, shapes))).collect();
        // Without any that join, the inserts that are left match nothing anyway.
        let joining = if joined.is_empty() { &inserts } else { &joined };
        conditions.push(if joining.is_empty() { "1 = 0".to_owned() } else { is_one_of(joining) });
        let mut sql = format!(
            "MERGE INTO {} t USING ({}) s ON {}",
            self.target,
            sources.join(" UNION ALL "),
            conditions.join(" AND ")
        );

        let deletes = with(&[Action::Delete]);
        if !deletes.is_empty() {
            sql.push_str(&format!(" WHEN MATCHED AND {} THEN DELETE", is_one_of(&deletes)));
        }
        for (number, shape) in with(&[Action::Update, Action::Upsert]) {
            sql += &format!(" WHEN MATCHED AND s.shape = {number} THEN UPDATE SET {}", self.assignments(shape));
        }
        for (number, shape) in with(&[Action::Upsert, Action::Insert, Action::Append]) {
            let values = list(shape.columns.iter().map(|name| format!("s.{}", self.stage_column(name))));
            let columns = self.quoted(&shape.columns);
            sql += &format!(" WHEN NOT MATCHED AND s.shape = {number} THEN INSERT ({columns}) VALUES ({values})");
        }
        sql
    }

    fn joins_on(&self, name: &str, shapes: &[(usize, &Shape)]) -> String {
        let (stored, staged) = (format!("t.{}", self.dialect.quote(name)), format!("s.{}", self.stage_column(name)));
        let is_ever_null =
            shapes.iter().flat_map(|(_, shape)| &shape.key).any(|(own, is_null)| own == name && *is_null);
        match self.table.column(name) {
            Some(column) if !is_ever_null => self.dialect.equals(column, &stored, &staged),
            _ => self.dialect.equals_or_both_null(&stored, &staged),
        }
    }

    /// An update of no column still counts its rows, so it sets a key to itself.
    fn assignments(&self, shape: &Shape) -> String {
        match shape.key.first() {
            Some((key, _)) if shape.update_columns.is_empty() => format!("{0} = t.{0}", self.dialect.quote(key)),
            _ => list(
                shape
                    .update_columns
                    .iter()
                    .map(|name| format!("{} = s.{}", self.dialect.quote(name), self.stage_column(name))),
            ),
        }
    }
}

fn is_one_of(shapes: &[(usize, &Shape)]) -> String {
    format!("s.shape IN ({})", list(shapes.iter().map(|(number, _)| number.to_string())))
}
