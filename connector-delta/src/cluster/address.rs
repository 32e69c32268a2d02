//! Reads a Spark Connect string: `sc://HOST:PORT/;NAME=VALUE;…`.

use std::net::IpAddr;

use merge_core::kit::redact_reply;
use merge_core::{Error, Result};
use percent_encoding::percent_decode_str;
use tonic::metadata::{AsciiMetadataKey, AsciiMetadataValue};
use url::Url;

const DEFAULT_PORT: u16 = 15002;
/// The variable that Spark's own clients take a token from.
const TOKEN_VARIABLE: &str = "SPARK_CONNECT_AUTHENTICATE_TOKEN";

/// Where an engine is, and the headers to send it. It has no `Debug`, since any header may be a secret.
pub(super) struct Address {
    /// `HOST:PORT`
    pub(super) authority: String,
    pub(super) uses_tls: bool,
    pub(super) user_id: String,
    pub(super) user_agent: String,
    pub(super) headers: Vec<(AsciiMetadataKey, AsciiMetadataValue)>,
}

impl Address {
    pub(super) fn parse(text: &str) -> Result<Self> {
        Self::with_token(text, std::env::var(TOKEN_VARIABLE).ok())
    }

    fn with_token(text: &str, mut token: Option<String>) -> Result<Self> {
        let (server, parameters) = text.split_once(';').unwrap_or((text, ""));
        let is_plain = |url: &Url| url.scheme() == "sc" && url.path().len() <= 1 && !server.contains(['@', '?', '#']);
        let url = Url::parse(server).ok().filter(is_plain).ok_or_else(|| wrong("is no Spark Connect string"))?;
        let host = url.host_str().ok_or_else(|| wrong("has no host"))?;
        let mut address = Self {
            authority: format!("{host}:{}", url.port().unwrap_or(DEFAULT_PORT)),
            uses_tls: false,
            user_id: "mergesink".to_owned(),
            user_agent: concat!("mergesink/", env!("CARGO_PKG_VERSION")).to_owned(),
            headers: Vec::new(),
        };
        for parameter in parameters.split(';').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').ok_or_else(|| wrong("has a parameter without `=`"))?;
            let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
            match name.to_lowercase().as_str() {
                "token" => token = Some(value),
                "use_ssl" => {
                    address.uses_tls =
                        value.to_lowercase().parse().map_err(|_| wrong("has a use_ssl that is not true or false"))?;
                }
                "user_id" => address.user_id = value,
                "user_agent" => address.user_agent = value,
                // Results have no limit here.
                "grpc_max_message_size" => {}
                "session_id" => return Err(wrong("names a session, but each write needs one of its own")),
                _ => address.add_header(name, &value)?,
            }
        }
        if let Some(token) = token.filter(|token| !token.is_empty()) {
            // As in Spark's clients, a token leaves the machine only under TLS.
            let is_loopback = host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
            address.uses_tls |= !is_loopback && host != "localhost";
            address.add_header("authorization", &format!("Bearer {token}"))?;
        }
        Ok(address)
    }

    fn add_header(&mut self, name: &str, value: &str) -> Result<()> {
        let header = name.parse().ok().zip(value.parse::<AsciiMetadataValue>().ok());
        let (name, mut value) = header.ok_or_else(|| wrong("has a parameter that cannot be sent as a header"))?;
        value.set_sensitive(true);
        self.headers.push((name, value));
        Ok(())
    }

    /// The message without the headers' secrets. A gateway may repeat what it was sent. A header as short as `1` is no
    /// secret, and would garble the message.
    pub(super) fn without_secrets(&self, message: &str) -> String {
        let values = self.headers.iter().filter_map(|(_, value)| value.to_str().ok());
        let secrets = values.filter_map(|value| value.strip_prefix("Bearer ").or((value.len() > 7).then_some(value)));
        redact_reply(message, secrets)
    }
}

fn wrong(what: &str) -> Error {
    Error::usage(
        format!("the option `engine` {what}"),
        "give sc://HOST:PORT, or sc://HOST:PORT/;NAME=VALUE;token=TOKEN",
    )
}

#[cfg(test)]
mod tests {
    use merge_core::ErrorKind;

    use super::*;

    #[test]
    fn a_token_needs_tls_unless_it_stays_on_the_machine() {
        let parse =
            |text| Address::with_token(text, None).map(|address| (address.authority, address.uses_tls)).unwrap();
        assert_eq!(parse("sc://spark"), ("spark:15002".to_owned(), false));
        assert_eq!(parse("sc://spark:443/;token=t;use_ssl=false"), ("spark:443".to_owned(), true));
        assert_eq!(parse("sc://[::1]:1/;token=t"), ("[::1]:1".to_owned(), false));
        assert_eq!(parse("sc://localhost/;use_ssl=True"), ("localhost:15002".to_owned(), true));
    }

    #[test]
    fn other_parameters_are_headers_and_stay_out_of_messages() {
        let address = Address::with_token("sc://h/;X-Cluster=a%3Bb=1234;user_id=me", Some("abc".into())).unwrap();
        let headers: Vec<_> =
            address.headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())).collect();
        assert_eq!(headers, [("x-cluster", "a;b=1234"), ("authorization", "Bearer abc")]);
        assert_eq!(address.without_secrets("no abc for a;b=1234"), "no *** for ***");
        for text in ["h:1/;token=abc", "sc://me:abc@h", "sc://h/abc", "sc://h/;abc", "sc://h/;session_id=abc", "sc://"]
        {
            let error = Address::with_token(text, None).err().unwrap();
            assert!(error.kind() == ErrorKind::Usage && !error.to_string().contains("abc"), "{text}");
        }
    }
}
