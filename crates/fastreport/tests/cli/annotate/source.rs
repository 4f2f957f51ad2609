//! Where source is found, and what is said of source that is missing or wrong.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use super::{SOURCE, Sampled, has_lines};

const HOT_LINE: &str = "66.67 6 n = mix(n);";

#[test]
fn missing_source_is_said_to_be_so_and_found_again_under_a_prefix_or_symfs() {
    let Some(sampled) = Sampled::new("gcc") else { return };
    let folder = sampled.folder.path().canonicalize().unwrap();
    let moved = folder.join("root").join(folder.strip_prefix("/").unwrap());
    fs::create_dir_all(&moved).unwrap();
    fs::rename(folder.join("demo.c"), moved.join("demo.c")).unwrap();
    fs::hard_link(folder.join("demo"), moved.join("demo")).unwrap();
    let text = sampled.text("--by-line leaf");
    assert!(text.contains("demo.c: no such file; ") && text.contains("--prefix"), "{text}");
    has_lines(&text, &["66.67 6 demo.c:6", "66.67 ↳ demo.c:2 mix"]);
    assert!(sampled.text("leaf").contains("demo.c: no such file"));
    let stripped = format!("--prefix {} --prefix-strip {}", moved.display(), folder.components().count() - 1);
    for flags in ["--prefix root", "--symfs root", &stripped] {
        has_lines(&sampled.text(&format!("--by-line leaf {flags}")), &[HOT_LINE]);
    }
}

#[test]
fn source_that_fails_its_checksum_is_not_shown() {
    let Some(sampled) = Sampled::new("clang") else { return };
    let text = sampled.text("--by-line leaf");
    assert!(text.contains("n = mix(n)") && !text.contains("// "), "{text}");
    fs::write(sampled.folder.path().join("demo.c"), format!("// moved down\n{SOURCE}")).unwrap();
    let text = sampled.text("--by-line leaf");
    assert!(text.contains("demo.c: does not match the checksum") && !text.contains("n += 1"), "{text}");
}

#[test]
fn source_without_a_checksum_is_doubted_if_it_is_newer_than_the_binary() {
    let Some(sampled) = Sampled::new("gcc") else { return };
    assert!(!sampled.text("--by-line leaf").contains("newer"));
    let source = File::options().append(true).open(sampled.folder.path().join("demo.c")).unwrap();
    source.set_modified(SystemTime::now() + Duration::from_secs(60)).unwrap();
    let text = sampled.text("--by-line leaf");
    assert!(text.contains("demo.c: is newer than the binary"), "{text}");
    has_lines(&text, &[HOT_LINE]);
}

#[cfg(feature = "debuginfod")]
#[test]
fn source_comes_from_debuginfod_and_then_from_its_cache() {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    let Some(sampled) = Sampled::new("clang") else { return };
    let path = sampled.folder.path().canonicalize().unwrap().join("demo.c");
    fs::remove_file(&path).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let flag = format!("--debuginfod=http://{}", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{SOURCE}", SOURCE.len()).unwrap();
        head
    });
    let run = || {
        let mut command = sampled.annotate("--by-line leaf");
        crate::support::stdout(command.arg(&flag).env("DEBUGINFOD_CACHE_PATH", sampled.folder.path().join("cache")))
    };
    has_lines(&run(), &[HOT_LINE]);
    let wanted = format!("GET /buildid/{}/source{} HTTP/1.1", sampled.library.build_id(), path.display());
    assert_eq!(server.join().unwrap()[0], wanted);
    has_lines(&run(), &[HOT_LINE]);
}

#[test]
fn script_follows_each_sample_with_its_source_line() {
    let Some(sampled) = Sampled::new("gcc") else { return };
    let mut script = crate::support::fastreport();
    let text = crate::support::stdout(script.current_dir(sampled.folder.path()).args([
        "script",
        "-G",
        "-F",
        "ip,sym,srccode",
    ]));
    assert_eq!(text.matches(" leaf\n|2            return x * 31 + 7;\n").count(), 10, "{text}");
    assert!(text.ends_with(" walk\n|17           if (n < 2)\n"), "{text}");
}
