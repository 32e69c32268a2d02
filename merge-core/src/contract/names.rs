//! How a name that a user typed finds a column or a table.

use arrow::datatypes::Schema;

use super::error::{Error, Result};

/// One name as a user gave it: in double quotes it matches exactly, otherwise in any letter case.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Name {
    text: String,
    exact: bool,
}

impl Name {
    /// Reads a name, taking off its double quotes if it has them.
    pub fn parse(typed: &str) -> Self {
        match typed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(inner) => Self { text: inner.replace("\"\"", "\""), exact: true },
            None => Self::literal(typed),
        }
    }

    /// A name that comes from data, where quotes are ordinary characters.
    pub fn literal(text: &str) -> Self {
        Self { text: text.to_owned(), exact: false }
    }

    /// Splits a table's name such as `sales."2024.q1"` at the dots outside double quotes.
    /// The empty name has no parts.
    ///
    /// # Errors
    /// A part is empty, or a quote is not closed.
    pub fn split(table: &str) -> Result<Vec<Self>> {
        let mut parts = Vec::new();
        if table.is_empty() {
            return Ok(parts);
        }
        let (mut start, mut quoted) = (0, false);
        for (position, character) in table.char_indices() {
            match character {
                '"' if table[start..].starts_with('"') => quoted = !quoted,
                '.' if !quoted => {
                    parts.push(Self::parse(&table[start..position]));
                    start = position + 1;
                }
                _ => {}
            }
        }
        parts.push(Self::parse(&table[start..]));
        if quoted || parts.iter().any(|part| part.text.is_empty()) {
            return Err(Error::usage(
                format!("`{table}` is not a table's name"),
                "separate its parts with dots, and put a part that holds a dot in double quotes",
            ));
        }
        Ok(parts)
    }

    /// A table's name with the quotes taken off its parts, for a destination whose tables have one flat name.
    ///
    /// # Errors
    /// Those of [`split`](Self::split).
    pub fn unquoted(table: &str) -> Result<String> {
        Ok(Self::split(table)?.iter().map(Self::as_str).collect::<Vec<_>>().join("."))
    }

    /// The name without its quotes.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether it was given in double quotes.
    pub fn is_exact(&self) -> bool {
        self.exact
    }

    /// The name in upper case, unless it was given in double quotes. A letter such as `ß` stays, whose
    /// upper case would not match it again.
    pub fn folded(&self) -> String {
        let fold = |letter: char| {
            let upper = letter.to_uppercase().next().filter(|upper| upper.to_lowercase().eq(letter.to_lowercase()));
            upper.unwrap_or(letter)
        };
        if self.exact { self.text.clone() } else { self.text.chars().map(fold).collect() }
    }

    /// The position of the exact spelling among `candidates`, else of the only match in another case.
    ///
    /// # Errors
    /// Several candidates match in another case, and none exactly.
    pub fn find<S: AsRef<str>>(&self, candidates: &[S]) -> Result<Option<usize>> {
        let exact = candidates.iter().position(|candidate| candidate.as_ref() == self.text);
        if exact.is_some() || self.exact {
            return Ok(exact);
        }
        let folded = self.text.to_lowercase();
        let mut matches = candidates.iter().enumerate().filter(|(_, name)| name.as_ref().to_lowercase() == folded);
        match (matches.next(), matches.next()) {
            (Some((_, first)), Some((_, second))) => Err(Error::schema(
                format!("`{}` could mean `{}` or `{}`", self.text, first.as_ref(), second.as_ref()),
                "spell it exactly",
            )),
            (only, _) => Ok(only.map(|(position, _)| position)),
        }
    }
}

/// Where the `wanted` columns are. Binding refuses those that are missing or ambiguous, so here they are left out.
pub(crate) fn positions<'a>(schema: &Schema, wanted: impl IntoIterator<Item = &'a String>) -> Vec<usize> {
    let names: Vec<&String> = schema.fields().iter().map(|field| field.name()).collect();
    wanted.into_iter().filter_map(|name| Name::parse(name).find(&names).ok()?).collect()
}

/// A table's name without quotes and in lower case, which is the same for all spellings that may mean one table.
pub(crate) fn plain_spelling(table: &str) -> String {
    table.replace('"', "").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_spelling_wins_and_two_near_matches_are_refused() {
        let columns = ["Id", "ID", "Name"];
        assert_eq!(Name::parse("ID").find(&columns).unwrap(), Some(1));
        assert_eq!(Name::parse("name").find(&columns).unwrap(), Some(2));
        assert_eq!(Name::parse("\"name\"").find(&columns).unwrap(), None);
        assert!(Name::parse("id").find(&columns).is_err());
    }

    #[test]
    fn table_names_split_outside_quotes() {
        let parts = |name| Name::split(name).unwrap().iter().map(|part| part.as_str().to_owned()).collect::<Vec<_>>();
        assert_eq!(parts(r#"sales."2024.""q1""""#), ["sales", r#"2024."q1""#]);
        assert_eq!(parts(r#"5" disks"#), [r#"5" disks"#]);
        assert!(Name::split("a..b").is_err());
        assert!(Name::split("\"a.b").is_err());
    }
}
