//! The settings under which the server spells values in one way, and the transactions that read.

use merge_core::Result;

use crate::wire::{Connection, literal};

/// How the application's name ends during a transaction that only reads, so that no cursor waits for that.
pub(super) const READING: &str = " (mergesink reads)";

/// For how long settings hold.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    /// A pooler may hand the connection on afterwards.
    Transaction,
    /// For replication, which passes no pooler. It must see all rows, so a policy that hides some is an error.
    Session,
}

/// Makes the settings that the server knows. A view or a query keeps the server's zone, by which it may work out dates.
pub(crate) fn apply_settings(connection: &mut Connection, scope: Scope, keeps_zone: bool) -> Result<()> {
    let mut settings = vec![
        ("DateStyle", "ISO"),
        ("IntervalStyle", "postgres"),
        ("bytea_output", "hex"),
        ("extra_float_digits", "3"),
        ("idle_in_transaction_session_timeout", "0"),
        ("client_connection_check_interval", "1s"),
    ];
    if !keeps_zone {
        settings.push(("TimeZone", "UTC"));
    }
    if scope == Scope::Session {
        settings.extend([
            ("row_security", "off"),
            ("statement_timeout", "0"),
            ("transaction_timeout", "0"),
            ("idle_session_timeout", "0"),
            ("tcp_keepalives_idle", "60"),
        ]);
    }
    let mut pairs: Vec<String> = settings.iter().map(|(name, value)| format!("('{name}', '{value}')")).collect();
    if scope == Scope::Transaction {
        pairs.push(format!("('application_name', current_setting('application_name') || '{READING}')"));
    }
    // Only on Linux can every server look whether its client is still there.
    connection.run(&format!(
        "SELECT set_config(name, value, {}) FROM (VALUES {}) own (name, value) WHERE current_setting(name, true) IS NOT NULL \
        AND (name <> 'client_connection_check_interval' OR version() LIKE '%linux%')",
        scope == Scope::Transaction,
        pairs.join(", ")
    ))
}

/// Begins a transaction that can only read, under an exported `snapshot` or one of its own.
pub(crate) fn begin_reading(connection: &mut Connection, snapshot: Option<&str>) -> Result<()> {
    let import = snapshot.map(|name| format!("; SET TRANSACTION SNAPSHOT {}", literal(name))).unwrap_or_default();
    connection.run(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY{import}"))
}
