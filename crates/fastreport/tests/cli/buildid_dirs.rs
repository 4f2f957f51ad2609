//! `--buildid-dir`, given more than once.

use std::fs::{self, File};

use crate::support::{Folder, fastreport, stderr, stdout};

#[test]
fn every_command_searches_every_buildid_dir() {
    let folder = Folder::new();
    let at = |path: &str| folder.path().join(path);
    for (name, byte) in [("first", "11"), ("second", "22")] {
        let source = format!(
            "volatile long sink;
             __attribute__((noinline)) void in_{name}(void) {{ for (long i = 0; i < 30000000; i++) sink++; }}
             int main(void) {{ in_{name}(); }}"
        );
        let build_id = format!("-Wl,--build-id=0x{}", byte.repeat(20));
        let Some(_) = folder.compile("gcc", name, &source, &["-O1", &build_id]) else { return };
    }
    fs::create_dir(at("in")).unwrap();
    let both = ["sh", "-c", "./first; ./second"];
    let Some(_) = folder.record("in/perf.data", &["--no-bpf-event", "-e", "cpu-clock:u"], &both) else { return };

    // One program is left only in a cache, and the other only in a bundle.
    fs::create_dir_all(at("cache/.build-id/11")).unwrap();
    fs::rename(at("first"), at(&format!("cache/.build-id/11/{}", "11".repeat(19)))).unwrap();
    let mut bundle = tar::Builder::new(File::create(at("bundle.tar")).unwrap());
    bundle.append_path_with_name(at("second"), format!("second/{}/elf", "22".repeat(20))).unwrap();
    bundle.finish().unwrap();
    fs::remove_file(at("second")).unwrap();

    let command = |words: &str| {
        let mut command = fastreport();
        command.current_dir(folder.path()).args(words.split(' '));
        command.args(["--buildid-dir", "cache", "--buildid-dir", "bundle.tar"]);
        command
    };
    let names_both = |text: String| assert!(text.contains("in_first") && text.contains("in_second"), "{text}");
    for words in ["report in/perf.data", "script in/perf.data", "diff in in --all"] {
        names_both(stdout(&mut command(words)));
    }
    let info = stdout(&mut command("info in/perf.data"));
    assert!(info.contains("cache/.build-id") && info.contains("bundle.tar/second"), "{info}");
    if cfg!(feature = "parquet") {
        stdout(&mut command("batch in -o out"));
        names_both(fs::read_to_string(at("out/merged/report.txt")).unwrap());
    }
    for words in ["rewrite in/perf.data -o copy", "explain in/perf.data --pid 1 --addr 1"] {
        let output = command(&format!("{words} --buildid-dir mistyped")).output().unwrap();
        assert!(stderr(&output).contains("mistyped: No such file"), "{words}");
    }
}
