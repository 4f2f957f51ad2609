//! The servers and the environment's settings, as elfutils' debuginfod-client-config(7) describes them.

use std::env;
use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ureq::http::{HeaderMap, HeaderName, HeaderValue};

use crate::bytes;
use crate::missing::{Missing, Reason};
use crate::request::Options;

const DEFAULT_TIMEOUT_SECONDS: i64 = 90;
const DEFAULT_RETRIES: i64 = 2;
const DEFAULT_ABSENCE_SECONDS: u64 = 600;
/// Without `DEBUGINFOD_MAXSIZE`, this keeps a server from filling the disk.
const LARGEST: u64 = 16 << 30;
const LARGEST_HEADERS_FILE: u64 = 1 << 20;

pub(super) struct Server {
    /// With a scheme, and without a final slash.
    pub url: String,
    /// It follows `ima:enforcing`, so its files count only with a valid signature.
    pub needs_signatures: bool,
}

impl Server {
    /// The address without its password, which must not reach a report.
    pub fn shown(&self) -> &Path {
        Path::new(self.url.rsplit_once('@').map_or(&*self.url, |(_, host)| host))
    }
}

pub(super) struct Settings {
    pub servers: Vec<Server>,
    pub cache: Option<PathBuf>,
    /// How long "not found" is believed.
    pub absence_lasts: Duration,
    /// How long a server may take to answer, and then to send each further part.
    pub timeout: Option<Duration>,
    /// How long a whole download may take.
    pub max_time: Option<Duration>,
    /// The user's limit on a file's size, which servers are told.
    pub max_size: Option<u64>,
    pub retries: u64,
    pub headers: HeaderMap,
}

impl Settings {
    /// A setting that cannot be understood gets a warning, and its default.
    pub fn read(urls: &str, options: &Options, warnings: &boxcar::Vec<Missing>) -> Self {
        // Zero and less mean "none" in each of the numbers.
        let positive = |name: &str, default: i64| {
            let given = variable(name).and_then(|text| {
                let number = text.trim().parse::<i64>();
                if number.is_err() {
                    let cause = format!("`{text}` is not a whole number, and was ignored");
                    warnings.push(Missing::new(Reason::Unreadable, Path::new(name), cause, "correct or unset it"));
                }
                number.ok()
            });
            u64::try_from(given.unwrap_or(default)).ok().filter(|&number| number > 0)
        };
        let seconds =
            |name, default| positive(name, default).map(|count| Duration::from_secs(count.min(u32::MAX.into())));
        let cache = options.debuginfod_cache.clone().or_else(default_cache);
        let absence_seconds =
            cache.as_ref().and_then(|cache| fs::read_to_string(cache.join("cache_miss_s")).ok()?.trim().parse().ok());
        Self {
            servers: servers(urls),
            cache,
            absence_lasts: Duration::from_secs(absence_seconds.unwrap_or(DEFAULT_ABSENCE_SECONDS)),
            timeout: options.debuginfod_timeout.or_else(|| seconds("DEBUGINFOD_TIMEOUT", DEFAULT_TIMEOUT_SECONDS)),
            max_time: seconds("DEBUGINFOD_MAXTIME", 0),
            max_size: positive("DEBUGINFOD_MAXSIZE", 0),
            retries: positive("DEBUGINFOD_RETRY_LIMIT", DEFAULT_RETRIES).unwrap_or(0),
            headers: path_variable("DEBUGINFOD_HEADERS_FILE").map(|path| headers(&path, warnings)).unwrap_or_default(),
        }
    }

    pub fn largest_file(&self) -> u64 {
        self.max_size.unwrap_or(LARGEST)
    }
}

pub(super) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn default_cache() -> Option<PathBuf> {
    let older = || Some(env::home_dir()?.join(".debuginfod_client_cache")).filter(|folder| folder.is_dir());
    path_variable("DEBUGINFOD_CACHE_PATH").or_else(older).or_else(|| {
        let caches = path_variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")))?;
        Some(caches.join("debuginfod_client"))
    })
}

/// An `ima:` tag sets the policy for the servers after it.
fn servers(urls: &str) -> Vec<Server> {
    let mut servers = Vec::new();
    let mut needs_signatures = false;
    for word in urls.split_whitespace() {
        match word.strip_prefix("ima:") {
            Some("enforcing") => needs_signatures = true,
            Some("ignore") => needs_signatures = false,
            Some(_) => {}
            None => {
                let scheme = if word.contains("://") { "" } else { "http://" };
                servers.push(Server { url: format!("{scheme}{}", word.trim_end_matches('/')), needs_signatures });
            }
        }
    }
    servers
}

fn headers(path: &Path, warnings: &boxcar::Vec<Missing>) -> HeaderMap {
    const REMEDY: &str = "DEBUGINFOD_HEADERS_FILE must name a file with one `Name: value` on each line";
    let mut headers = HeaderMap::new();
    let add = |line: &[u8]| {
        if line.trim_ascii().is_empty() {
            return;
        }
        let is_added = header(line).is_some_and(|(name, value)| headers.try_append(name, value).is_ok());
        if !is_added {
            // The line may hold a secret, so it is not shown.
            warnings.push(Missing::new(Reason::Unreadable, path, "a line is not a header, and was left out", REMEDY));
        }
    };
    let read =
        File::open(path).and_then(|file| bytes::for_each_line(BufReader::new(file.take(LARGEST_HEADERS_FILE)), add));
    if let Err(error) = read {
        warnings.push(Missing::from_io(path, &error, REMEDY));
    }
    headers
}

fn header(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_at(memchr::memchr(b':', line)?);
    Some((HeaderName::from_bytes(name.trim_ascii()).ok()?, HeaderValue::from_bytes(value[1..].trim_ascii()).ok()?))
}
