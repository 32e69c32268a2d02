//! Finds the password for an address.

use std::path::PathBuf;

use merge_core::kit::read_secret;
use merge_core::{Error, Result};

use super::address::Address;

pub(super) const WHERE_TO_GIVE: &str =
    "give the source's password in MERGESINK_SOURCE_PASSWORD, or with --input-option password_file=FILE";

/// The address's own, or else libpq's.
pub(super) fn password_of(address: &Address) -> Result<String> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let from_file = address.password_file.as_ref().map(|path| read_secret("password_file", path)).transpose()?;
    let in_pgpass = || {
        let path = variable("PGPASSFILE").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".pgpass")))?;
        let host = if address.host.starts_with('/') { "localhost" } else { &address.host };
        let wanted = [host, &address.port.to_string(), &address.database, &address.user];
        std::fs::read_to_string(path).ok()?.lines().find_map(|line| password_in(line, wanted))
    };
    let password = from_file
        .or_else(|| address.password.clone())
        .or_else(|| address.last_password.clone())
        .or_else(|| variable("PGPASSWORD"))
        .or_else(in_pgpass);
    password.ok_or_else(|| Error::connection("the source asks for a password", WHERE_TO_GIVE))
}

/// The password on a line of `.pgpass`, if that is for this host, port, database and user.
fn password_in(line: &str, wanted: [&str; 4]) -> Option<String> {
    let (mut fields, mut characters) = (vec![String::new()], line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(String::new()),
            '\\' => fields.last_mut()?.extend(characters.next()),
            plain => fields.last_mut()?.push(plain),
        }
    }
    let is_for_us = fields.iter().zip(wanted).all(|(field, own)| field == "*" || field == own);
    fields.into_iter().nth(4).filter(|_| is_for_us)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_line_of_pgpass_counts_for_its_own_database_alone() {
        let wanted = ["db", "5432", "shop", "app"];
        assert_eq!(super::password_in(r"db:*:shop:app:a\:b\\", wanted).as_deref(), Some(r"a:b\"));
        assert_eq!(super::password_in("db:*:crm:app:other", wanted), None);
    }
}
