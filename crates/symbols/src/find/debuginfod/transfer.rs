//! Getting one file from one server, over HTTP or from a `file://` folder.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Instant;

use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Proxy, ProxyProtocol};

use super::settings::{Settings, variable};
use crate::bytes;

/// A server that sends less than this within the timeout is given up.
const LEAST_PROGRESS: u64 = 100 << 10;

pub(super) enum Failure {
    NotFound,
    TooLarge,
    /// The whole download took longer than the user allows.
    TooLong,
    TimedOut,
    /// There was no connection, or it was cut.
    Broken(String),
    /// The server's status says that it may answer later.
    Busy(u16),
    /// The server answered, but not with the file.
    Refused(String),
    /// The variable that names a proxy which cannot be used.
    Proxy(String),
    Cache(io::Error),
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::StatusCode(404) => Self::NotFound,
            ureq::Error::StatusCode(406) => Self::TooLarge,
            ureq::Error::StatusCode(status @ (408 | 429 | 500..)) => Self::Busy(status),
            ureq::Error::StatusCode(status) => Self::Refused(format!("answers with status {status}")),
            ureq::Error::Timeout(ureq::Timeout::Global) => Self::TooLong,
            ureq::Error::Timeout(_) => Self::TimedOut,
            // Its text repeats the address, password included.
            ureq::Error::BadUri(_) => Self::Refused("is not an http, https or file address".into()),
            error => Self::Broken(error.to_string()),
        }
    }
}

// ring is deprecated for lacking post-quantum key exchange, but builds in a fraction of the time of aws-lc.
#[allow(deprecated)]
pub(super) fn agent(settings: &Settings) -> Agent {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("fastreport/", env!("CARGO_PKG_VERSION")))
        .timeout_resolve(settings.timeout)
        .timeout_connect(settings.timeout)
        .timeout_recv_response(settings.timeout)
        .timeout_per_read(settings.timeout)
        .timeout_per_write(settings.timeout)
        .timeout_global(settings.max_time)
        .build()
        .into()
}

/// Starts to read `url`.
pub(super) fn open(agent: &Agent, settings: &Settings, url: &str) -> Result<Box<dyn Read>, Failure> {
    if let Some(path) = url.strip_prefix("file://") {
        let path: Vec<u8> =
            percent_encoding::percent_decode_str(path.strip_prefix("localhost").unwrap_or(path)).collect();
        return match bytes::open(bytes::as_path(&path)) {
            Ok(file) => Ok(Box::new(file)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Failure::NotFound),
            Err(error) => Err(Failure::Refused(error.to_string())),
        };
    }
    let uri: Uri = url.parse().map_err(|_| ureq::Error::BadUri(String::new()))?;
    let proxy = proxy_for(&uri)?;
    let mut request = agent.get(uri).config().proxy(proxy).build();
    for (name, value) in &settings.headers {
        request = request.header(name, value);
    }
    if let Some(size) = settings.max_size {
        request = request.header("X-DEBUGINFOD-MAXSIZE", size);
    }
    let body = request.call()?.into_body();
    if body.content_length().is_some_and(|size| size > settings.largest_file()) {
        return Err(Failure::TooLarge);
    }
    Ok(Box::new(body.into_reader()))
}

/// Copies a download, within the limits on its size and pace.
pub(super) fn copy(mut body: impl Read, file: &mut impl Write, settings: &Settings) -> Result<(), Failure> {
    let mut buffer = vec![0; 64 << 10];
    let mut size = 0;
    let mut size_at_progress = 0;
    let mut last_progress = Instant::now();
    loop {
        let count = match body.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            other => other.map_err(ureq::Error::from)?,
        };
        size += count as u64;
        if size > settings.largest_file() {
            return Err(Failure::TooLarge);
        }
        file.write_all(&buffer[..count]).map_err(Failure::Cache)?;
        if size - size_at_progress >= LEAST_PROGRESS {
            size_at_progress = size;
            last_progress = Instant::now();
        } else if settings.timeout.is_some_and(|timeout| last_progress.elapsed() > timeout) {
            return Err(Failure::TimedOut);
        }
    }
}

/// The proxy that curl, which elfutils uses, would choose. ureq's own choice ignores the scheme.
fn proxy_for(uri: &Uri) -> Result<Option<Proxy>, Failure> {
    let in_either_case = |name: &str| {
        [name.to_owned(), name.to_uppercase()].into_iter().find_map(|name| variable(&name).map(|value| (name, value)))
    };
    let host = uri.host().unwrap_or_default().to_ascii_lowercase();
    let is_exempt = in_either_case("no_proxy").is_some_and(|(_, list)| is_listed(&host, &list.to_ascii_lowercase()));
    if is_exempt || matches!(&*host, "localhost" | "127.0.0.1" | "[::1]") {
        return Ok(None);
    }
    let own = format!("{}_proxy", uri.scheme_str().unwrap_or_default());
    let Some((name, address)) = in_either_case(&own).or_else(|| in_either_case("all_proxy")) else { return Ok(None) };
    match Proxy::new(&address) {
        Ok(proxy) if matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https) => Ok(Some(proxy)),
        _ => Err(Failure::Proxy(name)),
    }
}

/// Whether `host` is one of the names in a `no_proxy` list, or in the domain of one.
fn is_listed(host: &str, list: &str) -> bool {
    let names = list.split([',', ' ']).filter(|name| !name.is_empty());
    names.map(|name| name.trim_start_matches(['*', '.'])).any(|domain| {
        domain.is_empty() || host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    })
}

#[cfg(test)]
mod tests {
    use super::is_listed;

    #[test]
    fn no_proxy_lists_hosts_and_their_domains() {
        for list in ["*", "symbols.example", "other, example", ".example", "*.example,"] {
            assert!(is_listed("symbols.example", list), "{list}");
        }
        for list in ["", ",", "ample", "symbols", "more.symbols.example"] {
            assert!(!is_listed("symbols.example", list), "{list}");
        }
    }
}
