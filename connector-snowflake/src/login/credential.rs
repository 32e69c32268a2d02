//! What proves who the user is: a key pair, a token or a password.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use merge_core::kit::read_secret;
use merge_core::{Error, ErrorKind, Result};
use pkcs8::der::Encode;
use pkcs8::der::asn1::{AnyRef, BitStringRef};
use pkcs8::{AlgorithmIdentifierRef, EncryptedPrivateKeyInfo, ObjectIdentifier, SubjectPublicKeyInfoRef};
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use ring::{digest, rand};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use super::connections_file::expand_home;
use super::layer::{Layer, first};

const KEY_PAIR: &str = "SNOWFLAKE_JWT";
const ACCESS_TOKEN: &str = "PROGRAMMATIC_ACCESS_TOKEN";
const OAUTH: &str = "OAUTH";
const PASSWORD: &str = "SNOWFLAKE";
const RSA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
/// Long enough for a login that is retried, and for clocks that differ.
const JWT_SECONDS: i64 = 300;

pub(crate) enum Credential {
    KeyPair(Box<RsaKeyPair>),
    Token { authenticator: &'static str, token: SecretString },
    Password(SecretString),
}

impl Credential {
    /// The credential that the settings give. Without an `authenticator`, the first layer that holds a credential
    /// decides. It blocks.
    pub(crate) fn new(layers: &[Layer]) -> Result<Self> {
        let implied = |layer: &Layer| {
            let by_setting = [
                ("private_key", KEY_PAIR),
                ("private_key_file", KEY_PAIR),
                ("token", ACCESS_TOKEN),
                ("token_file", ACCESS_TOKEN),
                ("password", PASSWORD),
            ];
            by_setting.into_iter().find(|(name, _)| layer.get(name).is_some()).map(|(_, authenticator)| authenticator)
        };
        let missing = || {
            Error::usage(
                "there is no credential for this way of logging in",
                "give -o private_key_file=FILE, or set SNOWFLAKE_TOKEN or SNOWFLAKE_PASSWORD",
            )
        };
        let authenticator =
            first(layers, "authenticator").or_else(|| layers.iter().find_map(implied)).ok_or_else(missing)?;
        let known = [KEY_PAIR, ACCESS_TOKEN, OAUTH, PASSWORD];
        match known.into_iter().find(|known| known.eq_ignore_ascii_case(authenticator)) {
            Some(KEY_PAIR) => {
                let key = private_key(layers)?.ok_or_else(missing)?;
                Ok(Self::KeyPair(Box::new(key_pair(&key, first(layers, "private_key_passphrase"))?)))
            }
            Some(PASSWORD) => Ok(Self::Password(first(layers, "password").ok_or_else(missing)?.into())),
            Some(authenticator) => {
                let token = token(layers)?;
                let token = token.as_deref().or(first(layers, "password")).ok_or_else(missing)?;
                Ok(Self::Token { authenticator, token: token.trim().into() })
            }
            None => Err(Error::unknown_name("authenticator", authenticator, known)
                .with_remedy(format!("use one that needs no person or browser: {}", known.join(", ").to_lowercase()))),
        }
    }

    /// The authenticator, the login field that takes the secret, and the secret.
    pub(crate) fn for_login(&self, account: &str, user: &str) -> Result<(&'static str, &'static str, SecretString)> {
        Ok(match self {
            Self::KeyPair(key) => (KEY_PAIR, "TOKEN", signed_token(key, account, user)?.into()),
            Self::Token { authenticator, token } => (authenticator, "TOKEN", token.expose_secret().into()),
            Self::Password(password) => (PASSWORD, "PASSWORD", password.expose_secret().into()),
        })
    }
}

/// The token. The setting or its file, whichever an earlier layer has.
fn token(layers: &[Layer]) -> Result<Option<String>> {
    let of_file = |layer: &Layer| Some(read_secret("token_file", expand_home(layer.get("token_file")?)));
    layers
        .iter()
        .find_map(|layer| layer.get("token").map(|text| Ok(text.to_owned())).or_else(|| of_file(layer)))
        .transpose()
}

/// The private key: the setting or its file, whichever an earlier layer has. The file may be binary.
fn private_key(layers: &[Layer]) -> Result<Option<Vec<u8>>> {
    let read = |layer: &Layer| match layer.get("private_key") {
        Some(text) => Some(Ok(text.as_bytes().to_vec())),
        // The path is not repeated: people put the key itself there by mistake.
        None => Some(std::fs::read(expand_home(layer.get("private_key_file")?)).map_err(|error| {
            Error::usage(format!("cannot read the file that `private_key_file` names: {error}"), "check its path")
        })),
    };
    layers.iter().find_map(read).transpose()
}

fn key_pair(key: &[u8], passphrase: Option<&str>) -> Result<RsaKeyPair> {
    let unusable = |why: &str| {
        Error::usage(
            format!("the private key {why}"),
            "give an RSA key of 2048 to 4096 bits as PKCS #8, such as `openssl pkcs8 -topk8 -v2 aes256` writes",
        )
    };
    let der = to_der(key).ok_or_else(|| unusable("is neither PEM nor DER, or is encrypted in OpenSSL's old way"))?;
    let plain = match EncryptedPrivateKeyInfo::try_from(der.as_slice()) {
        Err(_) => der,
        Ok(encrypted) if encrypted.encryption_algorithm.pbes2().is_none() => {
            return Err(unusable("has an outdated cipher"));
        }
        Ok(encrypted) => {
            let remedy = "give its passphrase in SNOWFLAKE_PRIVATE_KEY_PASSPHRASE";
            let passphrase = passphrase.ok_or_else(|| Error::usage("the private key is encrypted", remedy))?;
            let plain = encrypted
                .decrypt(passphrase)
                .map_err(|_| Error::usage("the passphrase does not open the private key", remedy))?;
            plain.as_bytes().to_vec()
        }
    };
    RsaKeyPair::from_pkcs8(&plain).or_else(|_| RsaKeyPair::from_der(&plain)).map_err(|_| unusable("cannot be used"))
}

/// A private key as DER. Keys come as DER, as PEM, and as the Base64 of either. In a variable, line ends are often
/// spelt `\n`.
fn to_der(key: &[u8]) -> Option<Vec<u8>> {
    const SEQUENCE: u8 = 0x30;
    if key.first() == Some(&SEQUENCE) {
        return Some(key.to_vec());
    }
    let text = std::str::from_utf8(key).ok()?.replace("\\n", "");
    let body = text.split("-----").nth(2).unwrap_or(&text);
    let decoded = STANDARD.decode(body.split_whitespace().collect::<String>()).ok()?;
    if decoded.starts_with(b"-----") { to_der(&decoded) } else { Some(decoded) }
}

fn signed_token(key: &RsaKeyPair, account: &str, user: &str) -> Result<String> {
    let failed = || Error::new(ErrorKind::Connection, "the login could not be signed with the private key");
    let public = SubjectPublicKeyInfoRef {
        algorithm: AlgorithmIdentifierRef { oid: RSA, parameters: Some(AnyRef::NULL) },
        subject_public_key: BitStringRef::from_bytes(key.public().as_ref()).map_err(|_| failed())?,
    };
    let fingerprint = STANDARD.encode(digest::digest(&digest::SHA256, &public.to_der().map_err(|_| failed())?));
    let (subject, now) = (format!("{account}.{}", user.to_uppercase()), chrono::Utc::now().timestamp());
    let claims =
        json!({"iss": format!("{subject}.SHA256:{fingerprint}"), "sub": subject, "iat": now, "exp": now + JWT_SECONDS});
    let message =
        [json!({"alg": "RS256", "typ": "JWT"}), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &rand::SystemRandom::new(), message.as_bytes(), &mut signature)
        .map_err(|_| failed())?;
    Ok(format!("{message}.{}", URL_SAFE_NO_PAD.encode(signature)))
}
