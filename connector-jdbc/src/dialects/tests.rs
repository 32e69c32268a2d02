//! Snapshots of the SQL that each dialect renders, to be read in review.

use arrow::datatypes::{DataType, Field};
use merge_core::kit::sql::{Ledger, Shape, SinkOptions, Statements};
use merge_core::{Action, Column, Table};

use super::choice::NAMED;
use super::location::Location;
use super::types::{marked, timestamp};
use super::vendor::Vendor;

fn render(vendor: &dyn Vendor) -> String {
    let wanted = [
        ("id", DataType::Int64),
        ("re\"gi`o]n", DataType::Utf8),
        ("total", DataType::Decimal128(20, 2)),
        ("placed", timestamp(false)),
        ("paid", DataType::Boolean),
    ];
    let names = wanted.each_ref().map(|(name, _)| (*name).to_owned());
    let (key, values) = names.split_at(2);
    let columns = wanted.into_iter().enumerate().map(|(position, (name, data_type))| {
        let column =
            vendor.new_column(Column::new(Field::new(name, data_type, true)), if position < 2 { 2 } else { 0 });
        marked(column, position == 0, false)
    });
    let table = Table::new(columns.collect());
    let target = Location { schema: "shop".to_owned(), name: "orders".to_owned() }.quoted(vendor);
    let temporary = vendor.temporary_name("stage");
    let stage = temporary.clone().unwrap_or_else(|| vendor.quote("stage"));
    let statements = Statements::new(vendor, &table, &target, &stage);
    let upsert = Shape::new(Action::Upsert, &names, values, key);
    let mut null_region = Shape::new(Action::Delete, key, &[], key);
    null_region.key[1].1 = true;
    let read: Vec<String> = table
        .columns()
        .iter()
        .map(|column| vendor.read_expression(column, &format!("t.{}", vendor.quote(column.name()))))
        .collect();
    let ledger_name = vendor.quote(Ledger::NAME);
    let ledger = Ledger::new(vendor, &ledger_name);

    let mut sql = vendor.session_settings(&SinkOptions::parse(&[], &[]).unwrap());
    sql.extend(vendor.facts().begin.map(str::to_owned));
    sql.extend(vendor.transaction_settings(&SinkOptions::parse(&[], &[]).unwrap()));
    sql.extend([
        statements.create_table(key).unwrap(),
        statements.add_column(&table.columns()[4]).unwrap(),
        vendor.create_stage(&stage, "…", temporary.is_some()),
        statements.select_matches(0, &upsert, &read),
        statements.colliding_keys(key),
        statements.clear(),
        statements.delete(1, &Shape::new(Action::Delete, key, &[], key)),
        statements.delete(2, &null_region),
        statements.update(3, &upsert),
        statements.insert(3, &upsert),
        statements.clone().for_rows(0..1000).insert(4, &Shape::new(Action::Append, values, &[], key)),
    ]);
    sql.extend(vendor.around_identity_insert(&statements, &target, "id").into_iter().flatten());
    sql.extend([ledger.create().unwrap(), ledger.select(), ledger.record(false), ledger.record(true), ledger.forget()]);
    sql.push(vendor.drop_stage(&stage, temporary.is_some()));
    sql.join(";\n\n")
}

#[test]
fn statements_of_each_dialect() {
    for (name, vendor) in NAMED {
        insta::assert_snapshot!(name, render(vendor));
    }
}
