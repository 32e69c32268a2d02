//! The user's own statement, which a connector runs for each row in place of a merge.

use crate::contract::{Error, Name, Result, TablePlan};

/// The `query` option, bound to the input's columns.
#[derive(Debug)]
#[non_exhaustive]
pub struct Query {
    /// The statement, with `?` for every parameter.
    pub sql: String,
    /// The column that each parameter takes.
    pub parameters: Vec<String>,
    /// What stands for a table's name in the ledger. It depends on the statement's words alone.
    pub ledger_name: String,
}

impl Query {
    /// Binds the statement to the one input of `plans`.
    ///
    /// # Errors
    /// The write is not one append, or the parameters do not fit its columns.
    pub fn new(query: &str, plans: &[TablePlan], has_backslash_escapes: bool) -> Result<Self> {
        let plan = match plans {
            [plan] if plan.key().is_empty() && !plan.clears() => plan,
            _ => {
                return Err(Error::usage(
                    "`query` itself says what happens to each row",
                    "use it with one input, in mode append",
                ));
            }
        };
        let (sql, parameters) = bind(query, &plan.table().names(), has_backslash_escapes)?;
        Ok(Self { sql, parameters, ledger_name: Self::ledger_name_of(query) })
    }

    /// The [`ledger_name`](Self::ledger_name) of a statement.
    pub fn ledger_name_of(query: &str) -> String {
        format!("query:{:016x}", fingerprint(&query.split_whitespace().collect::<Vec<_>>().join(" ")))
    }

    /// Whether it is an INSERT, which most databases can run on arrays of parameters.
    pub fn is_insert(&self) -> bool {
        self.sql.trim_start().get(..6).is_some_and(|verb| verb.eq_ignore_ascii_case("insert"))
    }
}

/// FNV-1a. Locks and ledgers depend on it, so it must stay the same in every version.
pub fn fingerprint(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// The statement with `?` for each `:name`, and every parameter's column. Plain `?`s take all columns in order.
fn bind(query: &str, columns: &[&str], has_backslash_escapes: bool) -> Result<(String, Vec<String>)> {
    let is_in_name = |character: char| character.is_alphanumeric() || character == '_';
    let names_column = |text: &str| {
        let word = text.split(|next| !is_in_name(next)).next().unwrap_or_default();
        text.starts_with('"') || matches!(Name::parse(word).find(columns), Ok(Some(_)))
    };
    let (mut sql, mut named, mut positional) = (String::new(), Vec::new(), 0);
    let mut rest = query;
    while let Some(first) = rest.chars().next() {
        let through =
            |start: usize, end: &str| rest[start..].find(end).map_or(rest.len(), |found| start + found + end.len());
        let length = match first {
            '\'' if has_backslash_escapes => {
                rest[1..].replace("\\\\", "  ").replace("\\'", "  ").find('\'').map_or(rest.len(), |end| end + 2)
            }
            '\'' | '"' | '`' => through(1, &rest[..1]),
            _ if rest.starts_with("--") => through(2, "\n"),
            _ if rest.starts_with("/*") => through(2, "*/"),
            _ if rest.starts_with("$$") => through(2, "$$"),
            _ if rest.starts_with("::") => 2,
            // Snowflake's `document:field` is a path. Where it names a column, it is a parameter without a space.
            ':' if sql.ends_with(|last| is_in_name(last) || ")]\"".contains(last)) && !names_column(&rest[1..]) => 1,
            ':' if rest[1..].starts_with(|next: char| next == '"' || is_in_name(next) && !next.is_ascii_digit()) => {
                let end = if rest[1..].starts_with('"') {
                    through(2, "\"")
                } else {
                    rest[1..].find(|next| !is_in_name(next)).map_or(rest.len(), |end| end + 1)
                };
                let name = &rest[1..end];
                let column = Name::parse(name)
                    .find(columns)?
                    .ok_or_else(|| Error::unknown_name("column in `query`", name, columns.iter().copied()))?;
                named.push(columns[column].to_owned());
                sql.push('?');
                rest = &rest[end..];
                continue;
            }
            other => other.len_utf8(),
        };
        positional += usize::from(first == '?');
        sql.push_str(&rest[..length]);
        rest = &rest[length..];
    }
    match (positional, named.len()) {
        (0, 1..) => Ok((sql, named)),
        (_, 0) if positional == columns.len() => Ok((sql, columns.iter().map(|column| (*column).to_owned()).collect())),
        (_, names) => Err(Error::usage(
            format!("`query` has {positional} `?` and {names} `:name`, for {} columns", columns.len()),
            "give one `?` for each column in order, or only `:name`s",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_found_outside_quotes_comments_and_casts() {
        let query = "INSERT INTO \"a:b\" VALUES (:ID::int, ':x?', :\"a b\", :id) -- :y?\n/* ? */";
        let (sql, parameters) = bind(query, &["id", "a b"], false).unwrap();
        assert_eq!(sql, "INSERT INTO \"a:b\" VALUES (?::int, ':x?', ?, ?) -- :y?\n/* ? */");
        assert_eq!(parameters, ["id", "a b", "id"]);
        assert_eq!(
            bind("CALL p(PARSE_JSON(:id):a, t.v:b)", &["id"], true).unwrap().0,
            "CALL p(PARSE_JSON(?):a, t.v:b)"
        );
        assert_eq!(bind(r"CALL p('it\'s ?', ?)", &["id"], true).unwrap().1, ["id"]);
    }

    #[test]
    fn parameters_must_fit_the_columns() {
        assert!(bind("CALL p(?)", &["a", "b"], false).is_err());
        assert!(bind("CALL p(?, :a)", &["a"], false).is_err());
        assert!(bind("CALL p(:nmae)", &["name"], false).unwrap_err().to_string().contains("did you mean `name`"));
    }
}
