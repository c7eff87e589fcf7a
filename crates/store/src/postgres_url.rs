//! A `postgres://` URL, and the TLS that it asks for.

use std::{error::Error, fmt, net::IpAddr, sync::Arc, time::Duration};

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio_postgres::config::{Config, Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::StoreError;

/// How soon a server that has vanished from the network is given up on.
const NETWORK_TIMEOUT: Duration = Duration::from_secs(10);

/// How to reach a PostgreSQL database.
pub(crate) struct Server {
    pub(crate) config: Config,
    pub(crate) tls: MakeRustlsConnect,
}

impl Server {
    pub(crate) fn parse(url: &str) -> Result<Self, StoreError> {
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(invalid("it must start with postgres://"));
        }
        // The driver knows neither `sslrootcert` nor the `verify-` modes, so both are taken out for it.
        // To it, a `?` before the first `@` is part of the password.
        let host_at = url.find('@').unwrap_or_default();
        let (base, query) = url.split_at(url[host_at..].find('?').map_or(url.len(), |mark| host_at + mark));
        if base.matches('@').count() > 1 {
            return Err(invalid("write an `@` in the user's name or password as %40"));
        }
        let query = query.strip_prefix('?').unwrap_or_default();
        let ours = |pair: &&str| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert=");
        let theirs: Vec<&str> = query.split('&').filter(|pair| !ours(pair)).collect();
        // The last one counts, as it does for `psql`.
        let values = |name| url::form_urlencoded::parse(query.as_bytes()).filter(move |(key, _)| key == name);
        let option = |name| values(name).last().map(|(_, value)| value);

        let mut config: Config = format!("{base}?{}", theirs.join("&")).parse().map_err(|e| invalid(describe(&e)))?;
        if config.get_hosts().is_empty() {
            return Err(invalid("it names no host"));
        }
        let root_file = option("sslrootcert");
        let encrypted = match option("sslmode").as_deref() {
            Some("require" | "verify-ca" | "verify-full") => true,
            Some("disable") => false,
            None => root_file.is_some() || !is_local(&config),
            Some(_) => {
                return Err(invalid("sslmode must be verify-full or disable; Bursar never falls back to plain text"));
            }
        };
        let roots = if encrypted { roots(root_file.as_deref())? } else { RootCertStore::empty() };

        config.ssl_mode(if encrypted { SslMode::Require } else { SslMode::Disable });
        config.tcp_user_timeout(NETWORK_TIMEOUT).keepalives_idle(NETWORK_TIMEOUT);
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(NETWORK_TIMEOUT);
        }
        let tls = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(invalid)?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        write!(f, "PostgreSQL database \"{name}\"")
    }
}

/// The server's message without its detail, which quotes the values of rows.
pub(crate) fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

fn is_local(config: &Config) -> bool {
    let local = |host: &Host| match host {
        Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback()),
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(local) && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

fn roots(file: Option<&str>) -> Result<RootCertStore, StoreError> {
    let certificates = match file {
        None | Some("system") => rustls_native_certs::load_native_certs().certs,
        Some(file) => CertificateDer::pem_file_iter(file)
            .and_then(Iterator::collect)
            .map_err(|cause| invalid(format!("sslrootcert {file}: {cause}")))?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        return Err(invalid(format!("sslrootcert {} holds no certificate", file.unwrap_or("system"))));
    }
    Ok(roots)
}

fn invalid(reason: impl fmt::Display) -> StoreError {
    StoreError::InvalidUrl(reason.to_string())
}
