//! The ways in which ODBC drivers differ from each other.

/// What a database's usual driver can be trusted with.
pub(crate) struct Driver {
    pub(crate) times_statements: bool,
    /// Whether other types of text pass through a code page, which turns most letters into `?`.
    pub(crate) needs_wide_text: bool,
    /// Whether each blob of an array keeps its own length.
    pub(crate) binds_blob_arrays: bool,
    /// ODBC lets a driver go on after a failed row of an array, and report success. Whether it is known to stop.
    pub(crate) stops_arrays: bool,
    /// The same for an INSERT alone.
    pub(crate) stops_array_inserts: bool,
}

impl Driver {
    /// What ODBC promises.
    pub(crate) const STANDARD: Self = Self {
        times_statements: true,
        needs_wide_text: false,
        binds_blob_arrays: true,
        stops_arrays: false,
        stops_array_inserts: false,
    };
}
