//! What the start of a destination's URL says.

/// The URL schemes of this project's connectors, by the Cargo feature that brings them.
pub(crate) const FEATURES: [(&str, &[&str]); 4] = [
    ("delta", &["file", "s3", "s3a", "az", "azure", "abfs", "abfss", "gs"]),
    ("jdbc", &["jdbc", "odbc", "postgres", "postgresql", "mysql", "mariadb", "sqlite"]),
    ("kinetica", &["kinetica", "kineticas"]),
    ("snowflake", &["snowflake", "jdbc:snowflake"]),
];

pub(crate) fn schemes_of(feature: &str) -> &'static [&'static str] {
    FEATURES.iter().find(|(own, _)| *own == feature).map_or(&[], |(_, schemes)| schemes)
}

/// What stands before the first colon, if that is a scheme. One letter before a colon is a Windows drive.
pub(crate) fn scheme(url: &str) -> Option<&str> {
    let (scheme, _) = url.split_once(':')?;
    let is_scheme = scheme.len() > 1
        && scheme.starts_with(|first: char| first.is_ascii_alphabetic())
        && scheme.chars().all(|character| character.is_ascii_alphanumeric() || "+-.".contains(character));
    is_scheme.then_some(scheme)
}

pub(crate) fn is_delta(url: &str) -> bool {
    scheme(url).is_none_or(|scheme| schemes_of("delta").contains(&scheme.to_lowercase().as_str()))
}
