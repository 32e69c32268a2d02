//! Opens a connection: its first message, and the exchange of the password.

use std::sync::Arc;
use std::time::Instant;

use merge_core::kit::Halt;
use merge_core::{Error, Result};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256};
use postgres_protocol::message::frontend;

use super::address::Address;
use super::connection::Connection;
use super::failure::code_of;
use super::fields::{Fields, protocol_error};
use super::password::{WHERE_TO_GIVE, password_of};
use super::socket::Socket;
use super::tls::channel_binding;

/// What a connection is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Queries,
    Replication,
}

/// The codes of the server's requests.
const LOGGED_IN: u32 = 0;
const PLAIN: u32 = 3;
const MD5: u32 = 5;
const SCRAM: u32 = 10;
const SCRAM_CONTINUE: u32 = 11;
const SCRAM_FINAL: u32 = 12;

impl Connection {
    pub(crate) fn open(address: &Address, purpose: Purpose, halt: &Arc<Halt>) -> Result<Self> {
        let mut connection = Self::over(Socket::open(address)?, halt);
        connection.deadline = Some(Instant::now() + address.connect_timeout);
        let parameters = [
            ("user", address.user.as_str()),
            ("database", &address.database),
            ("application_name", &address.application),
            ("client_encoding", "UTF8"),
            ("options", &address.options),
            ("replication", if purpose == Purpose::Replication { "database" } else { "" }),
        ];
        let parameters = parameters.into_iter().filter(|(_, value)| !value.is_empty());
        connection.send(|out| frontend::startup_message(parameters, out))?;
        connection.authenticate(address).map_err(|error| match code_of(&error) {
            "28P01" => error.with_remedy(WHERE_TO_GIVE),
            _ => error,
        })?;
        loop {
            match connection.message()? {
                (b'Z', _) => break,
                (b'S', body) => {
                    let mut fields = Fields(body);
                    if fields.text()? == "server_version" {
                        let version = fields.text()?;
                        let major = version.split(|next: char| !next.is_ascii_digit()).next();
                        connection.version = major.and_then(|major| major.parse().ok()).unwrap_or(0);
                    }
                }
                _ => {}
            }
        }
        connection.deadline = None;
        Ok(connection)
    }

    fn authenticate(&mut self, address: &Address) -> Result<()> {
        let (mut scram, mut is_server_proved) = (None::<ScramSha256>, false);
        let unproved = || {
            Error::connection(
                "the source has not proved that it knows the password",
                "use SCRAM over TLS, or leave channel_binding out",
            )
        };
        loop {
            let (b'R', body) = self.message()? else { return Err(protocol_error()) };
            let mut fields = Fields(body);
            let (request, data) = (fields.u32()?, fields.0.to_vec());
            match (request, &mut scram) {
                (LOGGED_IN, Some(_)) if is_server_proved => return Ok(()),
                (LOGGED_IN, Some(_)) => return Err(unproved()),
                (LOGGED_IN | PLAIN | MD5, _) if address.binds_channel => return Err(unproved()),
                (LOGGED_IN, None) => return Ok(()),
                (PLAIN, _) => {
                    let password = password_of(address)?;
                    self.send(|out| frontend::password_message(password.as_bytes(), out))?;
                }
                (MD5, _) => {
                    let salt = data.try_into().map_err(|_| protocol_error())?;
                    let hash = md5_hash(address.user.as_bytes(), password_of(address)?.as_bytes(), salt);
                    self.send(|out| frontend::password_message(hash.as_bytes(), out))?;
                }
                (SCRAM, _) => {
                    let (mechanism, binding) = match (address.binds_channel, &self.socket.certificate) {
                        (false, _) => (SCRAM_SHA_256, ChannelBinding::unsupported()),
                        (true, Some(own)) => {
                            (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(channel_binding(own)))
                        }
                        (true, None) => return Err(unproved()),
                    };
                    let first = scram.insert(ScramSha256::new(password_of(address)?.as_bytes(), binding)).message();
                    self.send(|out| frontend::sasl_initial_response(mechanism, first, out))?;
                }
                (SCRAM_CONTINUE, Some(scram)) => {
                    scram.update(&data).map_err(|_| protocol_error())?;
                    self.send(|out| frontend::sasl_response(scram.message(), out))?;
                }
                (SCRAM_FINAL, Some(scram)) => {
                    scram.finish(&data).map_err(|_| unproved())?;
                    is_server_proved = true;
                }
                _ => {
                    let cause = "the source asks for a kind of login that mergesink lacks, such as Kerberos";
                    return Err(Error::unsupported(cause, "let the user log in by a password or a certificate"));
                }
            }
        }
    }
}
