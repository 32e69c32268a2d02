//! The statements that apply one loaded stage.

use merge_core::Action;
use merge_core::kit::sql::{Purpose, Shape, SinkOptions, StagedShape, Statements};

use super::stage::Stage;

/// One MERGE, or an INSERT for each shape of a plain append. Some options ask for separate statements instead.
pub(crate) fn statements(stage: &Stage, options: &SinkOptions) -> Vec<String> {
    let statements = stage.statements();
    let changes: Vec<(usize, &StagedShape)> =
        stage.contents.shapes.iter().enumerate().filter(|(_, staged)| staged.purpose != Purpose::LookUp).collect();
    let is_keyed = changes.iter().any(|(_, staged)| staged.shape.action != Action::Append);
    if is_keyed && !options.portable_statements && !options.auto_commit {
        return vec![
            statements.merge(&changes.iter().map(|(number, staged)| (*number, &staged.shape)).collect::<Vec<_>>()),
        ];
    }
    type Render = fn(&Statements, usize, &Shape) -> String;
    let steps: [(&[Action], Render); 3] = [
        (&[Action::Delete], |statements, number, shape| statements.delete(number, shape)),
        (&[Action::Update, Action::Upsert], update),
        (&[Action::Upsert, Action::Insert, Action::Append], |statements, number, shape| {
            statements.insert(number, shape)
        }),
    ];
    let mut sql = Vec::new();
    for (actions, render) in steps {
        for (number, staged) in changes.iter().filter(|(_, staged)| actions.contains(&staged.shape.action)) {
            if !options.auto_commit {
                sql.push(render(&statements, *number, &staged.shape));
                continue;
            }
            let size = options.batch_size;
            let batches = staged.rows.iter().flat_map(|rows| {
                rows.clone().step_by(size).map(|start| start..rows.end.min(start.saturating_add(size as u64)))
            });
            sql.extend(batches.map(|rows| render(&statements.clone().for_rows(rows), *number, &staged.shape)));
        }
    }
    sql
}

fn update(statements: &Statements, number: usize, shape: &Shape) -> String {
    match shape.update_columns.is_empty() {
        true => statements.select_matches(number, shape, &["COUNT(*) AS \"number of rows updated\"".to_owned()]),
        false => statements.update(number, shape),
    }
}
