//! TLS settings, for listeners and for outbound connections.

use std::sync::Arc;

use arc_swap::ArcSwap;
use bursar_config::{FileSource, Problems, Secret};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;

use crate::pool::{Pool, TLS_VERSIONS_ARE_SUPPORTED, client_builder, provider, system_roots};

/// A listener's `tls:` block. Everything is in PEM.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ServerTlsConfig {
    /// The listener's certificate, followed by any intermediates.
    pub cert: FileSource,
    /// Its private key.
    pub key: Secret,
    /// If given, only a client with a certificate from one of these authorities can connect.
    pub client_ca: Option<FileSource>,
}

/// An outbound `tls:` block. Everything is in PEM.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClientTlsConfig {
    /// The authorities to trust, in place of the machine's.
    pub ca: Option<FileSource>,
    /// A certificate to present, followed by any intermediates.
    pub cert: Option<FileSource>,
    /// Its private key.
    pub key: Option<Secret>,
}

/// A listener's certificate and client authentication. Clones share them, so a reload through one reaches the listener.
#[derive(Clone)]
pub struct ServerTls(Arc<ArcSwap<ServerConfig>>);

/// The trusted authorities and the client certificate for one peer. It has connections of its own, which no other peer's requests use.
#[derive(Clone)]
pub struct ClientTls(pub(crate) Pool);

impl ServerTlsConfig {
    /// Reads the files.
    pub fn resolve(&self, problems: &mut Problems) -> Option<ServerTls> {
        let chain = problems.check("cert", certificates(&self.cert));
        let key = problems.check("key", private_key(&self.key));
        let clients = match &self.client_ca {
            Some(file) => {
                let roots = problems.check("clientCa", authorities(file))?;
                problems.check("clientCa", WebPkiClientVerifier::builder_with_provider(roots, provider()).build())?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config = builder
            .expect(TLS_VERSIONS_ARE_SUPPORTED)
            .with_client_cert_verifier(clients)
            .with_single_cert(chain?, key?);
        let config = problems.check("key", config.map_err(unusable_pair))?;
        Some(ServerTls(Arc::new(ArcSwap::from_pointee(config))))
    }
}

impl ClientTlsConfig {
    /// Reads the files.
    pub fn resolve(&self, problems: &mut Problems) -> Option<ClientTls> {
        let roots = problems.check("ca", self.ca.as_ref().map_or_else(|| Ok(system_roots()), authorities));
        let config = match (&self.cert, &self.key) {
            (None, None) => client_builder().with_root_certificates(roots?).with_no_client_auth(),
            (Some(cert), Some(key)) => {
                let chain = problems.check("cert", certificates(cert));
                let key = problems.check("key", private_key(key));
                let config = client_builder().with_root_certificates(roots?).with_client_auth_cert(chain?, key?);
                problems.check("key", config.map_err(unusable_pair))?
            }
            _ => {
                problems.add("", "`cert` and `key` go together: give both or neither");
                return None;
            }
        };
        Some(ClientTls(Pool::new(config)))
    }
}

impl ServerTls {
    /// Uses `renewed` for every connection from now on.
    pub fn reload(&self, renewed: &Self) {
        self.0.store(renewed.0.load_full());
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        self.0.load_full().into()
    }
}

fn certificates(source: &FileSource) -> Result<Vec<CertificateDer<'static>>, String> {
    let pem = source.read().map_err(|error| error.to_string())?;
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let found = certificates.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| format!("{} does not hold certificates in PEM", source.file.display()))
}

fn authorities(source: &FileSource) -> Result<Arc<RootCertStore>, String> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(source)? {
        roots.add(certificate).map_err(|error| format!("{}: {error}", source.file.display()))?;
    }
    Ok(roots.into())
}

fn private_key(secret: &Secret) -> Result<PrivateKeyDer<'static>, String> {
    let pem = secret.read().map_err(|error| error.to_string())?;
    // The parser's own error may quote the key.
    PrivateKeyDer::from_pem_slice(pem.expose_secret().as_bytes())
        .map_err(|_| "this is not an unencrypted private key in PEM; name a file as {file: PATH}".into())
}

fn unusable_pair(error: rustls::Error) -> String {
    format!("this key cannot be used with `cert`: {error}")
}
