//! The settings that elfutils documents for debuginfod, against servers on the loopback interface.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use fastreport_testkit::recording::{Recording, Shape};

use crate::binary::{Binary, run_at};
use crate::support::{Folder, fastreport, stderr};

#[derive(Clone, Copy)]
enum Answer {
    File,
    /// The file, with no word of its size.
    Unsized,
    Status(u16),
    /// Half of the file.
    Cut,
    /// A byte at a time, for as long as the client stays.
    Trickle,
    /// As a proxy would: the connection is accepted, and the request that comes through it gets the file.
    Tunnel,
}

struct Server {
    url: String,
    /// The head of each request but those for debug files, in lower case.
    requests: Receiver<String>,
}

impl Server {
    fn requests(&self) -> Vec<String> {
        self.requests.try_iter().collect()
    }
}

fn read_head(stream: &TcpStream) -> String {
    let lines = BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    lines.map(|line| line.to_lowercase() + "\n").collect()
}

fn answer(stream: &mut TcpStream, how: Answer, file: &[u8]) -> io::Result<()> {
    let head = |status: u16, size: usize| {
        format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {size}\r\n\r\n")
    };
    match how {
        Answer::File => stream.write_all(&[head(200, file.len()).as_bytes(), file].concat()),
        Answer::Unsized => stream.write_all(&[b"HTTP/1.1 200 X\r\nConnection: close\r\n\r\n", file].concat()),
        Answer::Status(status) => stream.write_all(head(status, 0).as_bytes()),
        Answer::Cut => stream.write_all(&[head(200, file.len()).as_bytes(), &file[..file.len() / 2]].concat()),
        Answer::Trickle => {
            stream.write_all(head(200, file.len()).as_bytes())?;
            file.chunks(1).try_for_each(|byte| {
                std::thread::sleep(Duration::from_millis(50));
                stream.write_all(byte)
            })
        }
        Answer::Tunnel => {
            stream.write_all(b"HTTP/1.1 200 X\r\n\r\n")?;
            read_head(stream);
            answer(stream, Answer::File, file)
        }
    }
}

/// A recording of a library that only a server has.
struct Lost {
    folder: Folder,
    build_id: String,
    file: Vec<u8>,
}

impl Lost {
    fn new() -> Option<Self> {
        let folder = Folder::new();
        let library = Binary::with_functions(&folder, "library", &["downloaded"], 0x7f00_0000_0000)?;
        let mut recording = Recording::default();
        recording.exec(1, "app");
        library.map_by_build_id().add(&mut recording, 1);
        run_at(&mut recording, 1, &[(library.at("downloaded"), 3)]);
        recording.write(folder.path(), Shape::File);
        let file = fs::read(&library.path).unwrap();
        fs::remove_file(&library.path).unwrap();
        Some(Self { folder, build_id: library.build_id(), file })
    }

    /// A server that gives these answers in turn, and then "not found". It has no debug files.
    fn serve(&self, answers: &[Answer]) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (sender, requests) = mpsc::channel();
        let mut answers = Vec::from(answers).into_iter();
        let file = self.file.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                let head = read_head(&stream);
                let mut how = None;
                if !head.contains("/debuginfo ") {
                    _ = sender.send(head);
                    how = answers.next();
                }
                // A client may hang up.
                _ = answer(&mut stream, how.unwrap_or(Answer::Status(404)), &file);
            }
        });
        Server { url, requests }
    }

    /// Reports with the downloads of earlier runs.
    fn report_again(&self, urls: &str, settings: &[(&str, &str)]) -> Outcome {
        let mut command = fastreport();
        command.env_clear().current_dir(self.folder.path()).args(["-i", "perf.data", "--debuginfod"]);
        command.env("HOME", self.folder.path()).env("DEBUGINFOD_URLS", urls).envs(settings.iter().copied());
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", stderr(&output));
        Outcome { is_named: String::from_utf8_lossy(&output.stdout).contains("downloaded"), warnings: stderr(&output) }
    }

    fn report(&self, urls: &str, settings: &[(&str, &str)]) -> Outcome {
        _ = fs::remove_dir_all(self.folder.path().join(".cache"));
        self.report_again(urls, settings)
    }
}

struct Outcome {
    is_named: bool,
    warnings: String,
}

impl Outcome {
    #[track_caller]
    fn is_clean(&self) {
        assert!(self.is_named && self.warnings.is_empty(), "{}", self.warnings);
    }

    #[track_caller]
    fn fails_with(&self, text: &str) {
        assert!(!self.is_named && self.warnings.contains(text), "{}", self.warnings);
    }
}

#[test]
fn ima_tags_are_policies_for_the_servers_after_them() {
    let Some(lost) = Lost::new() else { return };
    let server = lost.serve(&[Answer::File; 2]);
    lost.report(&format!("ima:enforcing {} ima:ignore", server.url), &[])
        .fails_with("ima:enforcing requires signatures");
    assert_eq!(server.requests().len(), 0);
    // The refusal was not remembered as "not found".
    lost.report_again(&format!("ima:enforcing ima:ignore ima:other {}", server.url), &[]).is_clean();
    lost.report(&format!("{} ima:enforcing", server.url.trim_start_matches("http://")), &[]).is_clean();
}

#[test]
fn faults_that_may_pass_are_tried_again() {
    let Some(lost) = Lost::new() else { return };
    let answers = [Answer::Status(503), Answer::Cut, Answer::File];
    lost.report(&lost.serve(&answers).url, &[]).is_clean();
    lost.report(&lost.serve(&answers).url, &[("DEBUGINFOD_RETRY_LIMIT", "1")]).fails_with("no answer");
    lost.report(&lost.serve(&answers[..1]).url, &[("DEBUGINFOD_RETRY_LIMIT", "0")]).fails_with("status 503");

    let server = lost.serve(&[Answer::Status(403)]);
    lost.report(&server.url, &[]).fails_with("status 403");
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_trickle_ends_at_either_limit_on_time() {
    let Some(lost) = Lost::new() else { return };
    lost.report(&lost.serve(&[Answer::Trickle]).url, &[("DEBUGINFOD_TIMEOUT", "1")])
        .fails_with("raise DEBUGINFOD_TIMEOUT");
    let settings = [("DEBUGINFOD_TIMEOUT", "0"), ("DEBUGINFOD_MAXTIME", "1")];
    lost.report(&lost.serve(&[Answer::Trickle]).url, &settings).fails_with("raise DEBUGINFOD_MAXTIME");
}

#[test]
fn zero_and_less_lift_a_limit_and_other_text_is_reported() {
    let Some(lost) = Lost::new() else { return };
    let server = lost.serve(&[Answer::File; 3]);
    for value in ["0", "-1"] {
        let settings = ["DEBUGINFOD_TIMEOUT", "DEBUGINFOD_MAXTIME", "DEBUGINFOD_MAXSIZE"].map(|name| (name, value));
        lost.report(&server.url, &settings).is_clean();
    }
    let outcome = lost.report(&server.url, &[("DEBUGINFOD_MAXSIZE", "1G")]);
    assert!(outcome.is_named && outcome.warnings.contains("DEBUGINFOD_MAXSIZE: `1G` is not a whole number"));
}

#[test]
fn a_file_over_the_largest_size_is_refused_however_that_shows() {
    let Some(lost) = Lost::new() else { return };
    let too_small = (lost.file.len() - 1).to_string();
    for how in [Answer::File, Answer::Unsized, Answer::Status(406)] {
        let server = lost.serve(&[how]);
        lost.report(&server.url, &[("DEBUGINFOD_MAXSIZE", &too_small)]).fails_with("raise DEBUGINFOD_MAXSIZE");
        assert!(server.requests()[0].contains(&format!("x-debuginfod-maxsize: {too_small}\n")));
    }
    lost.report_again(&lost.serve(&[Answer::File]).url, &[("DEBUGINFOD_MAXSIZE", &lost.file.len().to_string())])
        .is_clean();
}

#[test]
fn headers_come_from_a_file_and_stay_out_of_warnings() {
    let Some(lost) = Lost::new() else { return };
    let server = lost.serve(&[Answer::File; 3]);
    let report = || lost.report(&server.url, &[("DEBUGINFOD_HEADERS_FILE", "headers")]);
    assert!(report().warnings.contains("headers: no such file"));

    fs::write(lost.folder.path().join("headers"), "\u{feff}Authorization: Bearer a:b\r\n  \r\nX-Team:perf").unwrap();
    report().is_clean();
    let head = server.requests().pop().unwrap();
    assert!(head.contains("authorization: bearer a:b\n") && head.contains("x-team: perf\n"), "{head}");

    fs::write(lost.folder.path().join("headers"), "Bearer secret\n").unwrap();
    let said = report().warnings;
    assert!(said.contains("a line is not a header") && !said.contains("secret"), "{said}");
}

#[test]
fn a_folder_can_stand_in_for_a_server() {
    let Some(lost) = Lost::new() else { return };
    let build = lost.folder.path().join("my files/buildid").join(&lost.build_id);
    fs::create_dir_all(&build).unwrap();
    fs::write(build.join("executable"), &lost.file).unwrap();
    let root = lost.folder.path().display();
    lost.report(&format!("file://{root}/absent file://{root}/my%20files/"), &[]).is_clean();
}

#[test]
fn the_cache_says_how_long_an_absence_is_believed() {
    let Some(lost) = Lost::new() else { return };
    let server = lost.serve(&[Answer::Status(404), Answer::File]);
    assert!(!lost.report(&server.url, &[]).is_named && !lost.report_again(&server.url, &[]).is_named);
    fs::write(lost.folder.path().join(".cache/debuginfod_client/cache_miss_s"), "0\n").unwrap();
    lost.report_again(&server.url, &[]).is_clean();
}

#[test]
fn the_proxy_is_the_one_for_the_servers_scheme() {
    let Some(lost) = Lost::new() else { return };
    let server = lost.serve(&[Answer::File; 3]);
    // Each run asks for the library, and may then ask for its debug file.
    let proxy = lost.serve(&[Answer::Tunnel; 4]);
    let closed_proxy = lost.serve(&[]);
    // This is 127.0.0.1 too, but only the usual spellings of that are exempt from proxies.
    let url = server.url.replace("127.0.0.1", "127.1");
    let goes_through_proxy = |url: &str, settings: &[(&str, &str)]| {
        lost.report(url, settings).is_clean();
        let is_proxied = !proxy.requests().is_empty();
        assert_eq!(server.requests().is_empty(), is_proxied);
        is_proxied
    };
    assert!(goes_through_proxy(&url, &[("http_proxy", &proxy.url), ("ALL_PROXY", &server.url)]));
    assert!(goes_through_proxy(&url, &[("ALL_PROXY", &proxy.url)]));
    assert!(!goes_through_proxy(&url, &[("https_proxy", &proxy.url)]));
    assert!(!goes_through_proxy(&url, &[("http_proxy", &proxy.url), ("no_proxy", "other,127.1")]));
    assert!(!goes_through_proxy(&server.url, &[("http_proxy", &proxy.url)]));

    lost.report(&url.replace("http", "https"), &[("http_proxy", &server.url), ("HTTPS_PROXY", &closed_proxy.url)])
        .fails_with("no answer");
    assert!(closed_proxy.requests()[0].starts_with("connect 127.1:") && server.requests().is_empty());
    lost.report(&url, &[("http_proxy", &proxy.url.replace("http", "socks5"))])
        .fails_with("http_proxy is not the address");
}
