//! Real programs, held to perf's counts, llvm-symbolizer's lines and objdump's instructions.

use std::collections::BTreeMap;
use std::path::Path;

use fastreport_testkit::find_program;
use fastreport_testkit::recording::{Recording, Shape};

use super::{BASE, address, json, list};
use crate::binary::{Binary, run_at, shell};
use crate::support::{Folder, fastreport, isolated, perf, stdout};

const CPP: &str = "
#include <algorithm>
#include <map>
#include <vector>
extern \"C\" __attribute__((noinline)) long churn(int rounds) {
    std::map<int, int> seen;
    std::vector<int> values(500);
    for (int round = 0; round < rounds; round++) {
        for (auto &value : values) value = (value * 31 + round + (&value - values.data())) % 1009;
        seen[*std::max_element(values.begin(), values.end()) + round % 50]++;
    }
    return seen.size();
}
int main(int count, char **) { return churn(60000 * count) == 0; }
";

const RUST: &str = "
#[no_mangle]
#[inline(never)]
pub fn churn(rounds: usize) -> u64 {
    let values: Vec<u64> = (1..500).map(std::hint::black_box).collect();
    (0..rounds as u64).map(|round| values.iter().filter(|&&value| (round + 7) % value < 3).sum::<u64>()).sum()
}
fn main() { std::hint::black_box(churn(std::hint::black_box(60000))); }
";

/// The samples at each address of `--stdio -n`.
fn counts(listing: &str) -> BTreeMap<u64, u64> {
    let instruction = |line: &str| {
        let [count, ":", address, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        Some((u64::from_str_radix(address.strip_suffix(':')?, 16).ok()?, count.parse().ok()?))
    };
    listing.lines().filter_map(instruction).collect()
}

fn equals_perf_and_llvm(folder: &Folder, program: &Path) {
    let Some(mut perf) = perf() else { return };
    let Some(recording) = folder.record("perf.data", &["-e", "cpu-clock:u"], &[program.to_str().unwrap()]) else {
        return;
    };
    let flags = ["annotate", "--stdio", "-n", "-s", "churn", "-i", recording.to_str().unwrap()];
    let ours = counts(&stdout(fastreport().args(flags)));
    assert!(ours.len() > 30 && ours.values().any(|&count| count > 0));
    assert_eq!(ours, counts(&stdout(perf.args(flags))));

    let Some(symbolizer) = find_program("llvm-symbolizer-19") else { return };
    let functions = json(fastreport().args(flags));
    let instructions = list(&functions[0]["instructions"]);
    let mut command = isolated(symbolizer);
    command.args(["--functions=none", "--obj"]).arg(program);
    let answers = stdout(command.args(instructions.iter().map(|instruction| instruction["address"].as_str().unwrap())));
    let answers: Vec<_> = answers.split_terminator("\n\n").collect();
    assert_eq!(answers.len(), instructions.len());
    for (instruction, answer) in instructions.iter().zip(answers) {
        let frames = list(&instruction["frames"]).iter();
        let ours: Vec<_> =
            frames.map(|frame| format!("{}:{}", frame["file"].as_str().unwrap(), frame["line"])).collect();
        let theirs: Vec<_> = answer.lines().map(|line| line.rsplit_once(':').unwrap().0).collect();
        assert_eq!(ours, theirs, "{instruction}");
    }
}

#[test]
fn optimised_cpp_has_perfs_counts_and_llvms_lines() {
    let folder = Folder::new();
    let Some(program) = folder.compile("g++", "app", CPP, &["-O2", "-g", "-no-pie"]) else { return };
    equals_perf_and_llvm(&folder, &program);
}

#[test]
fn optimised_rust_has_perfs_counts_and_llvms_lines() {
    let folder = Folder::new();
    let Some(program) = folder.compile("rustc", "app", RUST, &["-O", "-g"]) else { return };
    equals_perf_and_llvm(&folder, &program);
}

#[test]
fn the_vdso_has_instructions() {
    let folder = Folder::new();
    let source = "#include <time.h>\nint main(void) { struct timespec now; for (int i = 0; i < 3000000; i++) \
        clock_gettime(CLOCK_MONOTONIC, &now); }";
    let Some(program) = folder.compile("gcc", "app", source, &["-O2"]) else { return };
    let Some(recording) = folder.record("perf.data", &["-e", "cpu-clock:u"], &[program.to_str().unwrap()]) else {
        return;
    };
    let flags = ["-d", "[vdso]", "--group-stripped"];
    let listed: u64 =
        counts(&stdout(fastreport().args(["annotate", "-n", "-i"]).arg(&recording).args(flags))).values().sum();
    let reported: u64 = crate::support::counts(fastreport().arg(&recording).args(flags), "sym").values().sum();
    assert!(listed == reported && listed > 0, "{listed} of {reported}");
}

#[test]
fn aarch64_has_objdumps_addresses_mnemonics_and_targets() {
    let folder = Folder::new();
    let source = "
        int other(long);
        double churn(double *values, long count, const char *text) {
            double sum = 0;
            for (long i = 0; i < count; i++) sum += values[i] > 2 ? values[i] / (i | 1) : other(i >> 3 & 7);
            while (*text) switch (*text++) { case 'a': sum *= 2; break; case 'q': return 0; default: sum -= *text; }
            return sum;
        }";
    let Some(path) = folder.compile("aarch64-linux-gnu-gcc", "app", source, &["-O3", "-shared", "-fPIC"]) else {
        return;
    };
    let objdump = "aarch64-linux-gnu-objdump";
    let Some(theirs) = shell(&folder, &[objdump], &format!("{objdump} --no-show-raw-insn --disassemble=churn app"))
    else {
        return;
    };
    let library = Binary::load(path, BASE);
    let mut recording = Recording { arch: "aarch64".into(), ..Recording::default() };
    library.map().add(recording.exec(1, "app"), 1);
    run_at(&mut recording, 1, &[(library.at("churn"), 1)]);
    let functions = json(fastreport().args(["annotate", "-i"]).arg(recording.write(folder.path(), Shape::File)));
    // The two write immediates in different bases.
    let essence = |text: &str| {
        let text = text.split("//").next().unwrap();
        let words = text.split(|letter: char| letter.is_whitespace() || ",[]!".contains(letter));
        words.filter(|word| !word.is_empty() && !word.starts_with('#')).collect::<Vec<_>>().join(" ")
    };
    let ours = list(&functions[0]["instructions"]).iter();
    let ours: Vec<_> =
        ours.map(|each| essence(&format!("{:x}: {}", address(each), each["text"].as_str().unwrap()))).collect();
    let theirs: Vec<_> = theirs.lines().filter(|line| line.contains(":\t")).map(essence).collect();
    assert!(theirs.len() > 40);
    assert_eq!(ours, theirs);
}
