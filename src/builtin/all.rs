//! The connectors that are compiled in.

use crate::connectors::Connectors;

impl Connectors {
    /// The connectors that are compiled in.
    #[allow(clippy::let_and_return, reason = "the features decide which steps there are")]
    pub fn new() -> Self {
        let all = Self::none();
        #[cfg(feature = "delta")]
        let all = super::delta::register(all);
        #[cfg(feature = "iceberg")]
        let all = super::iceberg::register(all);
        #[cfg(feature = "cli")]
        let all = all.with_opening_subcommand("compact", Box::new(super::compact::run));
        #[cfg(feature = "jdbc")]
        let all = super::jdbc::register(all);
        #[cfg(feature = "source-postgres")]
        let all = super::postgres::register(all);
        #[cfg(feature = "snowflake")]
        let all = super::snowflake::register(all);
        #[cfg(feature = "kinetica")]
        let all = super::kinetica::register(all);
        #[cfg(all(feature = "kinetica", feature = "job"))]
        let all = all.extend_feature("kinetica", |kinetica| kinetica.read_load = Some(super::kinetica_loads::read));
        #[cfg(all(feature = "kinetica", feature = "cli"))]
        let all = all.with_subcommand("kinetica", super::kinetica_command::run);
        all
    }
}

impl Default for Connectors {
    fn default() -> Self {
        Self::new()
    }
}
