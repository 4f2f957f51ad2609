//! Downloads, from a server on the loopback interface.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastreport_symbols::{Object, Options, Reason, Store};
use fastreport_units::ObjectAddr;

use crate::elf_file::*;
use crate::support::*;

struct Server {
    url: String,
    asked: Arc<Mutex<Vec<String>>>,
}

/// Serves `files` by path, and answers 404 to anything else.
fn serve(files: Vec<(String, Vec<u8>)>) -> Server {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = Server { url: format!("http://{}/", listener.local_addr().unwrap()), asked: Arc::default() };
    let asked = server.asked.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let head: Vec<String> =
                BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap();
            asked.lock().unwrap().push(path.into());
            let (status, body) =
                files.iter().find(|(known, _)| known == path).map_or((404, &[][..]), |(_, body)| (200, body));
            write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len())
                .unwrap();
            stream.write_all(body).unwrap();
        }
    });
    server
}

fn options(folder: &Folder, urls: &str) -> Options {
    Options { debuginfod: Some(urls.into()), debuginfod_cache: Some(folder.path("downloads")), ..folder.options() }
}

/// A file that is read ahead may never be sampled, so nothing is fetched for it until its object is used.
fn after_reading_ahead(folder: &Folder, name: &str, server: &Server) -> Arc<Object> {
    let store = Store::new(options(folder, &server.url));
    store.read_ahead(Arc::default(), folder.path(name).as_os_str().as_encoded_bytes(), None, true);
    assert!(server.asked.lock().unwrap().is_empty());
    store.object(&Arc::default(), file(folder.path(name), None))
}

#[test]
fn a_download_and_an_absence_are_both_cached() {
    let folder = Folder::new();
    let resource = format!("/buildid/{}/executable", id(1));
    let (empty, server) =
        (serve(Vec::new()), serve(vec![(resource.clone(), ElfFile::with("work", Some(id(1))).bytes())]));
    for _ in 0..2 {
        let options = options(&folder, &format!("{} {}", empty.url, server.url));
        assert_eq!(name(&load(options.clone(), file("/no/such/app", Some(id(1)))), TEXT), "work");
        assert_eq!(reason(&load(options, file("/no/such/app", Some(id(2))))), Reason::NoFile);
    }
    let absent = ["executable", "debuginfo"].map(|part| format!("/buildid/{}/{part}", id(2)));
    assert_eq!(*server.asked.lock().unwrap(), [&[resource][..], &absent].concat());
}

#[test]
fn a_stripped_program_gets_names_and_lines() {
    if !have(&["cc", "objcopy"]) {
        return;
    }
    let folder = Folder::new();
    split_program(&folder, "");
    let resource = format!("/buildid/{}/debuginfo", id_of(&folder.path("app")));
    let server = serve(vec![(resource.clone(), fs::read(folder.path("app.debug")).unwrap())]);
    fs::remove_file(folder.path("app.debug")).unwrap();
    let object = after_reading_ahead(&folder, "app", &server);
    let hidden = offset_of(&folder.path("full"), "hidden");
    assert_eq!((name(&object, hidden), object.source_frames(ObjectAddr(hidden))[0].line), ("hidden".into(), 4));
    assert_eq!(*server.asked.lock().unwrap(), [resource]);
}

#[test]
fn dwarf_whose_supplement_is_on_a_server_is_not_read_ahead_without_it() {
    if !have(&["cc", "objcopy", "dwz"]) {
        return;
    }
    let folder = Folder::new();
    split_program(&folder, "");
    folder.run("cp full twin; dwz -m common -r full twin");
    let resource = format!("/buildid/{}/debuginfo", id_of(&folder.path("common")));
    let server = serve(vec![(resource.clone(), fs::read(folder.path("common")).unwrap())]);
    fs::remove_file(folder.path("common")).unwrap();
    let object = after_reading_ahead(&folder, "full", &server);
    let frames = object.source_functions(ObjectAddr(offset_of(&folder.path("full"), "hidden")));
    assert_eq!(frames[0].function.as_deref(), Some(&b"hidden"[..]));
    assert_eq!(*server.asked.lock().unwrap(), [resource]);
}

#[test]
fn a_file_of_another_build_is_neither_used_nor_kept() {
    let folder = Folder::new();
    let server = serve(vec![(format!("/buildid/{}/executable", id(1)), ElfFile::with("wrong", Some(id(2))).bytes())]);
    let store = Store::new(options(&folder, &server.url));
    assert_eq!(reason(&store.object(&Arc::default(), file("/no/such/app", Some(id(1))))), Reason::NoFile);
    assert!(store.warnings()[0].detail.contains("sent another file"));
    assert!(!folder.path(&format!("downloads/{}/executable", id(1))).exists());
}

#[test]
fn a_silent_server_is_waited_for_once() {
    let folder = Folder::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let store = Store::new(Options { debuginfod_timeout: Some(Duration::from_secs(2)), ..options(&folder, &url) });
    for build in 1..5 {
        assert_eq!(reason(&store.object(&Arc::default(), file("/no/such/app", Some(id(build))))), Reason::NoFile);
    }
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.incoming().take_while(Result::is_ok).count(), 1);
    assert!(store.warnings()[0].detail.starts_with(&format!("{url}: no answer")));
}
