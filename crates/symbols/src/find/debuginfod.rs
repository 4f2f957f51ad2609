//! Downloads by build id from debuginfod servers, into the cache that other clients use too.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{env, fs, io};

use dashmap::DashSet;
use tempfile::NamedTempFile;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

use super::{Context, Found, Part};
use crate::elf::Elf;
use crate::memo::Memo;
use crate::{BuildId, Missing, Reason, bytes};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// The limit for a whole download, in timeouts. It ends one that only trickles.
const TIMEOUTS_PER_DOWNLOAD: u32 = 60;
/// How long "not found" is believed. An empty file in the cache records it.
const ABSENCE_LASTS: Duration = Duration::from_secs(600);
const LARGEST: u64 = 16 << 30;

#[derive(Default)]
pub(crate) struct Client {
    agent: OnceLock<Agent>,
    pub downloads: Memo<(BuildId, Part), Option<Found>>,
    /// Servers that did not answer. Each costs one timeout, not one per object.
    silent: DashSet<String>,
}

enum Failure {
    NotFound,
    Silent(ureq::Error),
    /// The server answered, but not with the file.
    Refused(String),
    Cache(io::Error),
}

impl Context {
    pub(super) fn download(&self, id: BuildId, part: Part) -> Option<Found> {
        let urls = self.options().debuginfod.as_deref()?;
        let name = match part {
            Part::Executable => "executable",
            Part::DebugInfo => "debuginfo",
        };
        self.shared.debuginfod.downloads.get((id, part), || {
            // A padded id is asked for without its padding.
            let spelling = id.spellings().into_iter().min_by_key(String::len)?;
            let path = self.download_cache()?.join(&spelling).join(name);
            let cached = || self.open_build(&path, id, "").ok();
            if let Some(found) = cached() {
                return Some(found);
            }
            let is_known_absent = fs::metadata(&path).is_ok_and(|mark| {
                mark.len() == 0 && mark.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age < ABSENCE_LASTS))
            });
            if !is_known_absent {
                self.ask_servers(urls, &format!("buildid/{spelling}/{name}"), id, &path);
            }
            cached()
        })
    }

    fn download_cache(&self) -> Option<PathBuf> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        self.options().debuginfod_cache.clone().or_else(|| variable("DEBUGINFOD_CACHE_PATH")).or_else(|| {
            let caches = variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")))?;
            Some(caches.join("debuginfod_client"))
        })
    }

    fn ask_servers(&self, urls: &str, resource: &str, id: BuildId, path: &Path) {
        let client = &self.shared.debuginfod;
        let warn = |about: &Path, cause: String, remedy| {
            self.shared.warnings.push(Missing::new(Reason::Unreadable, about, cause, remedy));
        };
        let mut is_absent = !urls.trim().is_empty();
        for server in urls.split_whitespace().map(|url| url.trim_end_matches('/')) {
            if client.silent.contains(server) {
                is_absent = false;
                continue;
            }
            // A password in the address must not reach a report.
            let shown = Path::new(server.rsplit_once('@').map_or(server, |(_, host)| host));
            match self.fetch(&format!("{server}/{resource}"), id, path) {
                Ok(()) => return,
                Err(Failure::NotFound) => continue,
                Err(Failure::Silent(error)) => {
                    client.silent.insert(server.to_owned());
                    let remedy = "check the address given to --debuginfod, or raise DEBUGINFOD_TIMEOUT";
                    warn(shown, format!("no answer ({error})"), remedy);
                }
                Err(Failure::Refused(cause)) => warn(shown, cause, "check the address given to --debuginfod"),
                Err(Failure::Cache(error)) => {
                    let cache = path.ancestors().nth(2).unwrap_or(path);
                    return warn(cache, error.kind().to_string(), "set DEBUGINFOD_CACHE_PATH to a writable folder");
                }
            }
            is_absent = false;
        }
        if is_absent {
            // Without the mark, the next run merely asks again.
            let _ = temporary_beside(path).and_then(|mark| Ok(mark.persist(path)?));
        }
    }

    fn fetch(&self, url: &str, id: BuildId, path: &Path) -> Result<(), Failure> {
        let agent = self.shared.debuginfod.agent.get_or_init(|| agent(self.options().debuginfod_timeout));
        let mut request = agent.get(url);
        if request
            .uri_ref()
            .and_then(|uri| uri.host())
            .is_some_and(|host| matches!(host, "localhost" | "127.0.0.1" | "[::1]"))
        {
            request = request.config().proxy(None).build();
        }
        let response = request.call().map_err(|error| match error {
            ureq::Error::StatusCode(404) => Failure::NotFound,
            ureq::Error::StatusCode(status) => Failure::Refused(format!("answers with status {status}")),
            error => Failure::Silent(error),
        })?;
        let mut file = temporary_beside(path).map_err(Failure::Cache)?;
        let mut body = io::Read::take(response.into_body().into_reader(), LARGEST);
        io::copy(&mut body, &mut file).map_err(|error| match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Failure::Cache(error),
            _ => Failure::Silent(error.into()),
        })?;
        if bytes::map(file.path()).and_then(Elf::parse).ok().and_then(|elf| elf.build_id) != Some(id) {
            return Err(Failure::Refused(format!("sent another file than that of build id {id}")));
        }
        file.persist(path).map(drop).map_err(|error| Failure::Cache(error.error))
    }
}

fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    NamedTempFile::new_in(folder)
}

// ring is deprecated for lacking post-quantum key exchange, but builds in a fraction of the time of aws-lc.
#[allow(deprecated)]
fn agent(timeout: Option<Duration>) -> Agent {
    let from_environment = || env::var("DEBUGINFOD_TIMEOUT").ok()?.parse::<u16>().ok().filter(|&seconds| seconds > 0);
    let timeout = timeout.or_else(|| Some(Duration::from_secs(from_environment()?.into()))).unwrap_or(DEFAULT_TIMEOUT);
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("fastreport/", env!("CARGO_PKG_VERSION")))
        .timeout_resolve(Some(timeout))
        .timeout_connect(Some(timeout))
        .timeout_recv_response(Some(timeout))
        .timeout_per_read(Some(timeout))
        .timeout_per_write(Some(timeout))
        .timeout_global(timeout.checked_mul(TIMEOUTS_PER_DOWNLOAD))
        .build()
        .into()
}
