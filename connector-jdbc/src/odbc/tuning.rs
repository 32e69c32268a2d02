//! The URL parameters that only tune a JDBC driver, and so may be passed over.

use merge_core::{Error, Result};
use tracing::warn;

use super::address::Product;

/// None of these changes where rows go, what their values mean, or how safe the connection is.
fn names(product: Product) -> &'static [&'static str] {
    match product {
        Product::Postgres => &[
            "adaptiveFetch",
            "assumeMinServerVersion",
            "autosave",
            "binaryTransfer",
            "cancelSignalTimeout",
            "defaultRowFetchSize",
            "keepalives",
            "keepalives_count",
            "keepalives_idle",
            "keepalives_interval",
            "loggerLevel",
            "loginTimeout",
            "preferQueryMode",
            "preparedStatementCacheQueries",
            "preparedStatementCacheSizeMiB",
            "prepareThreshold",
            "receiveBufferSize",
            "reWriteBatchedInserts",
            "sendBufferSize",
            "socketTimeout",
            "stringtype",
            "tcpKeepAlive",
            "tcpNoDelay",
        ],
        Product::MySql => &[
            "allowLoadLocalInfile",
            "allowMultiQueries",
            "allowPublicKeyRetrieval",
            "autoReconnect",
            "cachePrepStmts",
            "cacheResultSetMetadata",
            "cacheServerConfiguration",
            "characterEncoding",
            "characterSetResults",
            "charset",
            "connectTimeout",
            "defaultFetchSize",
            "elideSetAutoCommits",
            "maintainTimeStats",
            "maxReconnects",
            "nullCatalogMeansCurrent",
            "prepStmtCacheSize",
            "prepStmtCacheSqlLimit",
            "rewriteBatchedStatements",
            "socketTimeout",
            "tcpKeepAlive",
            "tcpNoDelay",
            "useBulkStmts",
            "useCompression",
            "useCursorFetch",
            "useInformationSchema",
            "useLocalSessionState",
            "useServerPrepStmts",
            "useUnicode",
        ],
        Product::Sqlite => &["cache", "cache_size", "mmap_size", "synchronous", "temp_store", "transaction_mode"],
        Product::SqlServer => &[
            "connectRetryCount",
            "connectRetryInterval",
            "disableStatementPooling",
            "loginTimeout",
            "multiSubnetFailover",
            "packetSize",
            "responseBuffering",
            "selectMethod",
            "sendStringParametersAsUnicode",
            "socketTimeout",
            "statementPoolingCacheSize",
            "useBulkCopyForBatchInsert",
        ],
        Product::Snowflake => &["application", "client_session_keep_alive", "loginTimeout", "networkTimeout"],
        Product::Other => &[],
    }
}

/// Passes over a parameter that was not translated, or refuses it if it may mean more than tuning.
pub(crate) fn pass_over(product: Product, name: &str) -> Result<()> {
    if !names(product).iter().any(|known| known.eq_ignore_ascii_case(name)) {
        return Err(untranslatable(name));
    }
    warn!(parameter = name, "passed over a URL parameter that only tunes a JDBC driver");
    Ok(())
}

pub(crate) fn untranslatable(name: &str) -> Error {
    Error::usage(
        format!("the URL parameter `{name}` has no translation to ODBC, and so cannot be obeyed"),
        "remove it, or give the ODBC driver's own settings in an odbc: URL",
    )
}
