//! Programs in their own mount and pid namespaces: while they run, after they are gone, and through bundles.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, SystemTime};

use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::Event;
use fastreport_testkit::{find_program, skip};

use crate::binary::{Binary, Map, PAGE, run_at, shell};
use crate::names::{symbols, warnings};
use crate::support::{Folder, expect, fastreport, isolated, stdout};

const MAPPED_CODE: u64 = 0x7000_0000;
const LOGGED_CODE: u64 = MAPPED_CODE + 0x100;
const DUMP: u64 = 0x7100_0000;

/// Writes a perf map and a jitdump under its own pid, prints its pid on the host, and waits.
const RUNTIME: &str = r#"#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
void NAME(void) {}
int main(void) {
    char path[64], outer[16] = "";
    mmap((void *)0x70000000, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    dprintf(creat(path, 0600), "70000000 10 mapped_jit\n");
    sprintf(path, "/tmp/jit-%d.dump", getpid());
    int dump = open(path, O_CREAT | O_RDWR, 0600);
    unsigned head[] = {0x4a695444, 1, 40, 0, 0, getpid(), 0, 0, 0, 0, 0, 67, 0, 0, getpid(), getpid()};
    unsigned long load[] = {0x70000100, 0x70000100, 16, 1};
    write(dump, head, sizeof head), write(dump, load, sizeof load), write(dump, "logged_jit", 11);
    mmap((void *)0x71000000, 4096, PROT_READ, MAP_PRIVATE | MAP_FIXED, dump, 0);
    readlink("/proc/self", outer, 15);
    dprintf(1, "%s\n", outer);
    return getchar();
}
"#;

/// `image/app` runs at the path of the host's `bin/app`, as pid 1 with a `/tmp` of its own.
struct Container {
    folder: Folder,
    child: Child,
    pid: u32,
    guest: Binary,
    host: Binary,
}

impl Container {
    fn start(flags: &[&str]) -> Option<Self> {
        let unshare = find_program("unshare")?;
        if !isolated(&unshare).args(["-Urmpf", "true"]).status().unwrap().success() {
            skip("namespaces cannot be made");
            return None;
        }
        let folder = Folder::new();
        shell(&folder, &["mount", "objcopy"], "mkdir bin image")?;
        let build = |path: &str, name: &str| {
            let name = format!("-DNAME={name}");
            let flags = [&["-w", "-g", "-no-pie", &name], flags].concat();
            Some(Binary::load(folder.compile("gcc", path, RUNTIME, &flags)?, 0))
        };
        let guest = build("image/app", "in_container")?;
        let host = build("bin/app", "on_host")?;
        // Its symbols are behind a link that leads nowhere on the host.
        let script = "objcopy --only-keep-debug image/app symbols; objcopy --strip-all image/app
            ln -s /tmp/symbols image/app.debug; mount -t tmpfs none /tmp; mv symbols /tmp
            mkdir -p $PWD/bin; mount --no-canonicalize --bind image $PWD/bin; exec $PWD/bin/app";
        let mut command = isolated(unshare);
        command.args(["-Urmpf", "--kill-child", "sh", "-ec", script]).current_dir(folder.path());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        Some(Self { pid: line.trim().parse().unwrap(), folder, child, guest, host })
    }

    fn by_inode(&self) -> Map {
        self.guest.map_by_inode().named(&self.host.path)
    }

    /// A recording of now, with samples in the program and in both kinds of generated code.
    fn recording(&self, program: &Map) -> Recording {
        let uptime = fs::read_to_string("/proc/uptime").unwrap();
        let uptime = Duration::from_secs_f64(uptime.split(' ').next().unwrap().parse().unwrap());
        let hostname = fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim_end().into();
        let mut r = Recording { hostname, arch: std::env::consts::ARCH.into(), ..Recording::default() };
        r.events[0].flags |= Event::USE_CLOCK_ID;
        r.events[0].clock_id = 1;
        r.at(uptime.as_nanos() as u64).wait_ms(50).exec(self.pid, "app");
        let anonymous = Map::code(MAPPED_CODE..MAPPED_CODE + PAGE, "//anon");
        for map in [program, &anonymous, &Map::code(DUMP..DUMP + PAGE, "/tmp/jit-1.dump")] {
            map.add(&mut r, self.pid);
        }
        run_at(&mut r, self.pid, &[(self.guest.at("in_container"), 1), (MAPPED_CODE, 2), (LOGGED_CODE, 4)]);
        r
    }

    fn on(&self, command: &str, recording: &Recording) -> Command {
        recording.write(self.folder.path(), Shape::File);
        self.fastreport(&[command])
    }

    fn fastreport(&self, args: &[&str]) -> Command {
        let mut command = fastreport();
        command.current_dir(self.folder.path()).args(args);
        command
    }

    fn stop(&mut self) {
        drop(self.child.stdin.take());
        self.child.wait().unwrap();
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        self.stop();
    }
}

fn all_named() -> BTreeMap<String, u64> {
    expect(&[("in_container", 1), ("mapped_jit", 2), ("logged_jit", 4)])
}

/// The header's table of build ids, with that of `binary` for its path.
fn table_of(binary: &Binary) -> (u32, Vec<u8>) {
    let id = binary.build_id();
    let id = (0..40).step_by(2).map(|at| u8::from_str_radix(&id[at..at + 2], 16).unwrap());
    let mut record: Vec<u8> =
        [0, 0, 0, 0, 2, 0, 0, 0, 255, 255, 255, 255].into_iter().chain(id).chain([0; 4]).collect();
    record.extend(binary.path.to_str().unwrap().bytes());
    record.resize((record.len() + 1).next_multiple_of(8), 0);
    let size = record.len() as u16;
    record[6..8].copy_from_slice(&size.to_le_bytes());
    (2, record)
}

#[test]
fn a_running_container_gives_its_own_binary_debug_file_perf_map_and_jitdump() {
    let Some(container) = Container::start(&["-Wl,--build-id"]) else { return };
    let by_id = container.recording(&container.guest.map_by_build_id().named(&container.host.path));
    let by_inode = container.recording(&container.by_inode());
    let with_hosts_id = Recording { features: vec![table_of(&container.host)], ..by_inode.clone() };
    for recording in [by_id, by_inode, with_hosts_id] {
        assert_eq!(symbols(&mut container.on("report", &recording)), all_named());
    }
}

#[test]
fn a_process_that_only_has_the_recorded_id_is_not_believed() {
    let Some(container) = Container::start(&["-Wl,--build-id"]) else { return };
    let program = container.guest.map_by_build_id().named("/no/such/app");
    let unnamed = expect(&[("?", 7)]);

    let mut exited = container.recording(&program);
    exited.exit((container.pid, container.pid));
    assert_eq!(symbols(&mut container.on("report", &exited)), unnamed);

    let elsewhere = Recording { hostname: "another".into(), ..container.recording(&program) };
    assert_eq!(symbols(&mut container.on("report", &elsewhere)), unnamed);

    let mut earlier = container.on("report", &container.recording(&program));
    let file = fs::File::open(container.folder.path().join("perf.data")).unwrap();
    let started = container.host.path.metadata().unwrap().modified().unwrap();
    file.set_modified(started - Duration::from_secs(1)).unwrap();
    assert_eq!(symbols(&mut earlier), unnamed);
    file.set_modified(SystemTime::now()).unwrap();

    // The recorded process had its generated code where this one has none.
    let mut other = container.recording(&program);
    other.records.truncate(1);
    Map::code(MAPPED_CODE - 2 * PAGE..MAPPED_CODE - PAGE, "//anon").add(&mut other, container.pid);
    run_at(&mut other, container.pid, &[(MAPPED_CODE - 2 * PAGE, 1)]);
    let warnings = warnings(&mut container.on("report", &other));
    assert!(warnings.contains(&format!("/tmp/perf-{}.map: no such file", container.pid)), "{warnings}");
}

#[test]
fn a_container_that_is_gone_is_not_named_from_the_hosts_file() {
    let Some(mut container) = Container::start(&["-Wl,--build-id"]) else { return };
    container.stop();
    let mut on_other_device = container.by_inode();
    on_other_device.identity[0] = 0xfff << 32;
    for map in [container.by_inode(), on_other_device] {
        let mut without_id = container.recording(&map);
        without_id.exit((container.pid, container.pid));
        let with_hosts_id = Recording { features: vec![table_of(&container.host)], ..without_id.clone() };
        for recording in [without_id, with_hosts_id] {
            assert_eq!(symbols(&mut container.on("report", &recording)), expect(&[("?", 7)]));
        }
    }
}

#[test]
fn a_bundle_keeps_a_containers_names() {
    for build_id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let Some(mut container) = Container::start(&[build_id]) else { return };
        stdout(container.on("archive", &container.recording(&container.by_inode())).args(["--all", "-o", "all.tar"]));
        container.stop();
        assert_eq!(symbols(&mut container.fastreport(&["all.tar"])), all_named(), "{build_id}");
        assert!(stdout(&mut container.fastreport(&["all.tar", "-s", "srcline"])).contains("app.c:5"));
    }
}
