//! Encrypts a connection, and checks the server's certificate as far as `sslmode` asks.

use std::sync::Arc;

use aws_lc_rs::digest;
use merge_core::{Error, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::address::{Address, Encryption};

/// The client's end, before its handshake.
pub(super) fn client(address: &Address) -> Result<ClientConnection> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = Verifier {
        trusted: trusted_certificates(address)?,
        checks_name: address.ssl_mode == Encryption::VerifyFull,
        algorithms: provider.signature_verification_algorithms,
    };
    let wrong =
        |error: rustls::Error| Error::usage(format!("TLS cannot be set up: {error}"), "check `sslcert` and `sslkey`");
    let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().map_err(wrong)?;
    let config = config.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let config = match &address.certificate_and_key {
        None => config.with_no_client_auth(),
        Some((certificate, key)) => {
            let key = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable("sslkey", &error))?;
            config.with_client_auth_cert(certificates_in("sslcert", certificate)?, key).map_err(wrong)?
        }
    };
    let name = ServerName::try_from(address.host.clone());
    let name = name.map_err(|_| Error::usage("the source's host is no name that TLS takes", "correct it"))?;
    ClientConnection::new(Arc::new(config), name).map_err(wrong)
}

/// What ties a login to the server's certificate: its hash, by SHA-256 unless it is signed with a longer one.
pub(super) fn channel_binding(certificate: &[u8]) -> Vec<u8> {
    /// The object ids of RSA and ECDSA signatures, without their last number.
    const RSA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01";
    const ECDSA: &[u8] = b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03";
    let longer = [
        (RSA, 12, &digest::SHA384),
        (RSA, 13, &digest::SHA512),
        (ECDSA, 3, &digest::SHA384),
        (ECDSA, 4, &digest::SHA512),
    ];
    let is_named = |family: &[u8], last: u8| {
        certificate.windows(family.len() + 1).any(|id| id.split_last() == Some((&last, family)))
    };
    let hash =
        longer.into_iter().find(|(family, last, _)| is_named(family, *last)).map_or(&digest::SHA256, |own| own.2);
    digest::digest(hash, certificate).as_ref().to_vec()
}

fn unreadable(option: &str, error: &dyn std::fmt::Display) -> Error {
    Error::usage(
        format!("the file of `{option}` cannot be read: {error}"),
        "give the path of a PEM file without a passphrase",
    )
}

fn certificates_in(option: &str, path: &str) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|error| unreadable(option, &error))
}

/// `None` if any certificate will do. As in libpq, a file of them makes `require` check too.
fn trusted_certificates(address: &Address) -> Result<Option<Vec<CertificateDer<'static>>>> {
    let usual = std::env::home_dir().map(|home| home.join(".postgresql/root.crt")).filter(|path| path.exists());
    let file = address.root_certificates.clone().or(usual.map(|path| path.display().to_string()));
    match file.as_deref() {
        _ if address.ssl_mode < Encryption::Require => Ok(None),
        None if address.ssl_mode == Encryption::Require => Ok(None),
        None | Some("system") => Ok(Some(rustls_native_certs::load_native_certs().certs)),
        Some(path) => certificates_in("sslrootcert", path).map(Some),
    }
}

#[derive(Debug)]
struct Verifier {
    trusted: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(trusted) = &self.trusted {
            let parsed = ParsedCertificate::try_from(own)?;
            // A server's own certificate may be the trusted one, which a chain does not allow for.
            if !trusted.contains(own) {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(trusted.iter().cloned());
                verify_server_cert_signed_by_trust_anchor(&parsed, &roots, intermediates, now, self.algorithms.all)?;
            }
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
