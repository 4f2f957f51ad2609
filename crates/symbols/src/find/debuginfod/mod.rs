//! Downloads by build id from debuginfod servers, into the cache that other clients use too.

mod settings;
mod transfer;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;
use std::{fs, io, thread};

use dashmap::DashSet;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use tempfile::NamedTempFile;
use ureq::Agent;

use self::settings::{Server, Settings};
use self::transfer::Failure;
use super::{Context, Found, Part};
use crate::build_id::BuildId;
use crate::bytes;
use crate::elf::Elf;
use crate::memo::Memo;
use crate::missing::{Missing, Reason};

const PAUSE_BEFORE_RETRY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Client {
    settings: OnceLock<Settings>,
    agent: OnceLock<Agent>,
    pub downloads: Memo<(BuildId, Part), Option<Found>>,
    /// Servers that did not answer. Each costs one timeout, not one per object.
    silent: DashSet<String>,
}

/// One file that is being asked for.
struct Download<'a> {
    client: &'a Client,
    settings: &'a Settings,
    /// The build id that it must have. A source file has none.
    id: Option<BuildId>,
    /// Its address after a server's, and its place in the cache.
    resource: String,
    path: &'a Path,
}

impl Context {
    pub(super) fn download(&self, id: BuildId, part: Part) -> Option<Found> {
        let urls = self.options().debuginfod.as_deref()?;
        let client = &self.shared.debuginfod;
        let settings = client.settings.get_or_init(|| Settings::read(urls, self.options(), &self.shared.warnings));
        let name = match part {
            Part::Executable => "executable",
            Part::DebugInfo => "debuginfo",
        };
        client.downloads.get((id, part), || {
            // A padded id is asked for without its padding.
            let spelling = id.spellings().into_iter().min_by_key(String::len)?;
            let path = settings.cache.as_ref()?.join(&spelling).join(name);
            let cached = || self.open_build(&path, id, "").ok();
            if let Some(found) = cached() {
                return Some(found);
            }
            let download = Download {
                client,
                settings,
                id: Some(id),
                resource: format!("buildid/{spelling}/{name}"),
                path: &path,
            };
            if !download.is_known_absent() {
                download.ask_servers(&self.shared.warnings);
            }
            cached()
        })
    }

    /// Where in the cache the source file is that build `id` knows by `path`.
    pub(crate) fn download_source(&self, id: BuildId, path: &[u8]) -> Option<PathBuf> {
        const RESERVED: &percent_encoding::AsciiSet =
            &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');
        let urls = self.options().debuginfod.as_deref()?;
        let client = &self.shared.debuginfod;
        let settings = client.settings.get_or_init(|| Settings::read(urls, self.options(), &self.shared.warnings));
        let spelling = id.spellings().into_iter().min_by_key(String::len)?;
        // A path may be longer than a file's name can be.
        let cached = settings.cache.as_ref()?.join(&spelling).join(format!("source-{:x}", md5::compute(path)));
        let is_cached = || cached.metadata().is_ok_and(|file| file.len() > 0);
        let encoded = percent_encode(path.strip_prefix(b"/").unwrap_or(path), RESERVED);
        let resource = format!("buildid/{spelling}/source/{encoded}");
        let download = Download { client, settings, id: None, resource, path: &cached };
        if !is_cached() && !download.is_known_absent() {
            download.ask_servers(&self.shared.warnings);
        }
        is_cached().then_some(cached)
    }
}

impl Download<'_> {
    /// An empty file in the cache records that no server had the file.
    fn is_known_absent(&self) -> bool {
        let age = |mark: fs::Metadata| mark.modified().ok()?.elapsed().ok();
        let mark = fs::metadata(self.path).ok().filter(|mark| mark.len() == 0);
        mark.and_then(age).is_some_and(|age| age < self.settings.absence_lasts)
    }

    fn ask_servers(&self, warnings: &boxcar::Vec<Missing>) {
        let servers = &self.settings.servers;
        let mut denials = 0;
        for server in servers.iter().filter(|server| !self.client.silent.contains(&server.url)) {
            if server.needs_signatures {
                let cause = "was not asked: ima:enforcing requires signatures, which fastreport cannot verify";
                let remedy = "give its address to --debuginfod= to trust it without them, or fill the cache with debuginfod-find";
                warnings.push(Missing::new(Reason::Unreadable, server.shown(), cause, remedy));
                continue;
            }
            let Err(failure) = self.fetch_with_retries(server) else { return };
            match failure {
                Failure::NotFound => denials += 1,
                Failure::TimedOut | Failure::Broken(_) => drop(self.client.silent.insert(server.url.clone())),
                _ => {}
            }
            if let Some(warning) = self.warning(server, &failure) {
                warnings.push(warning);
            }
            if let Failure::Cache(_) = failure {
                return;
            }
        }
        if denials > 0 && denials == servers.len() {
            // Without the mark, the next run merely asks again.
            let _ = temporary_beside(self.path).and_then(|mark| Ok(mark.persist(self.path)?));
        }
    }

    /// A timeout is not tried again: it has already cost the user as long as they would wait.
    fn fetch_with_retries(&self, server: &Server) -> Result<(), Failure> {
        for _ in 0..self.settings.retries {
            match self.fetch(server) {
                Err(Failure::Broken(_) | Failure::Busy(_)) => thread::sleep(PAUSE_BEFORE_RETRY),
                outcome => return outcome,
            }
        }
        self.fetch(server)
    }

    fn fetch(&self, server: &Server) -> Result<(), Failure> {
        let agent = self.client.agent.get_or_init(|| transfer::agent(self.settings));
        let body = transfer::open(agent, self.settings, &format!("{}/{}", server.url, self.resource))?;
        let mut file = temporary_beside(self.path).map_err(Failure::Cache)?;
        transfer::copy(body, &mut file, self.settings)?;
        if let Some(id) = self.id
            && bytes::map(file.path()).and_then(Elf::parse).ok().and_then(|elf| elf.build_id) != Some(id)
        {
            return Err(Failure::Refused(format!("sent another file than that of build id {id}")));
        }
        file.persist(self.path).map(drop).map_err(|error| Failure::Cache(error.error))
    }

    fn warning(&self, server: &Server, failure: &Failure) -> Option<Missing> {
        const CHECK: &str = "check the address given to --debuginfod";
        let resource = &self.resource;
        let about_server = |cause: String, remedy| Missing::new(Reason::Unreadable, server.shown(), cause, remedy);
        Some(match failure {
            Failure::NotFound => return None,
            Failure::TooLarge => {
                let cause = format!("{resource} is larger than {} bytes", self.settings.largest_file());
                about_server(cause, "raise DEBUGINFOD_MAXSIZE")
            }
            Failure::TooLong => about_server(format!("{resource} took too long"), "raise DEBUGINFOD_MAXTIME"),
            Failure::TimedOut => about_server(
                "no answer in time".into(),
                "check the address given to --debuginfod, or raise DEBUGINFOD_TIMEOUT",
            ),
            Failure::Broken(cause) => about_server(format!("no answer ({cause})"), CHECK),
            Failure::Busy(status) => about_server(
                format!("answers with status {status}"),
                "try again later, or raise DEBUGINFOD_RETRY_LIMIT",
            ),
            Failure::Refused(cause) => about_server(cause.clone(), CHECK),
            Failure::Proxy(variable) => about_server(
                format!("was not asked: {variable} is not the address of an HTTP proxy"),
                "correct it, or add the server to no_proxy",
            ),
            Failure::Cache(error) => {
                let cache = self.settings.cache.as_deref()?;
                Missing::new(Reason::Unreadable, cache, error.kind(), "set DEBUGINFOD_CACHE_PATH to a writable folder")
            }
        })
    }
}

fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    NamedTempFile::new_in(folder)
}
