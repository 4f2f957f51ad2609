//! A batch on Dask: handing the work to the Python package, and the steps that its workers run.
//!
//! This process keeps the lock and writes the merged report and the index, just as in a local run. Workers run the same
//! command line with `--step-*` flags. A step can be repeated, even beside a twin of itself.

use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, anyhow};
use fastreport_batch::{Input, Out, Stamp};
use fastreport_format::shown;
use fastreport_profile::Profile;
use serde::{Deserialize, Serialize};

use super::job::Job;
use crate::failure::Failure;
use crate::input;

/// The status with which the Python package ends once it has said what went wrong.
const EXPLAINED: i32 = 3;
/// The part that is the sum of all others.
const ROOT: usize = 0;
const PLAN: &str = "plan.json";

/// What the steps of a run agree on. It lies in the work folder.
#[derive(Serialize, Deserialize)]
struct Plan {
    settings: Stamp,
    inputs: Vec<Input>,
}

/// What the Python package is told. Paths and arguments are bytes, as they need not be text.
#[derive(Serialize)]
struct Order<'a> {
    schema_version: u32,
    scheduler: &'a str,
    directory: Vec<u8>,
    program: Vec<u8>,
    arguments: Vec<Vec<u8>>,
    /// The bytes that are still to be read of each input.
    sizes: Vec<u64>,
}

fn part_path(out: &Out, part: usize) -> PathBuf {
    out.work().join(format!("part-{part}.parquet"))
}

/// Has the workers report on the inputs, and returns the merged profile.
pub fn run(job: &Job, scheduler: &str, inputs: &[Input], reused: &[bool]) -> Result<Profile, Failure> {
    let plan = Plan { settings: job.settings.merged_stamp(), inputs: inputs.to_vec() };
    job.out.write_whole(&job.out.work().join(PLAN), |out| Ok(serde_json::to_writer(out, &plan)?))?;

    // The flags of a step go straight after the command's name, where no `--` or optional value can take them.
    let mut arguments: Vec<_> = env::args_os().skip(1).map(OsStringExt::into_vec).collect();
    arguments.iter().position(|word| word == b"batch").map(|at| arguments.remove(at));
    arguments.insert(0, [b"--step-work=", job.out.work().as_os_str().as_encoded_bytes()].concat());
    let bytes = |path: io::Result<PathBuf>| path.unwrap_or_default().into_os_string().into_vec();
    let sizes = inputs.iter().zip(reused).map(|(input, &reused)| if reused { 0 } else { input.bytes }).collect();
    let directory = bytes(env::current_dir());
    let program = bytes(env::current_exe());
    hand_over(&Order { schema_version: 1, scheduler, directory, program, arguments, sizes })?;
    job.out.refresh();
    Ok(input::load(&part_path(&job.out, ROOT))?)
}

fn hand_over(order: &Order) -> anyhow::Result<()> {
    // pip installs the binary beside the interpreter of its environment.
    let beside = || Some(env::current_exe().ok()?.with_file_name("python3")).filter(|path| path.is_file());
    let python = env::var_os("FASTREPORT_PYTHON").map(PathBuf::from).or_else(beside).unwrap_or("python3".into());
    let needs = || {
        format!(
            "--scheduler needs the Python package, which {} could not run: install the fastreport wheel with its \
             `dask` extra, or set FASTREPORT_PYTHON to an interpreter that has it",
            shown(&python)
        )
    };
    let mut command = Command::new(&python);
    command.args(["-m", "fastreport.cluster"]).env("PYTHONSAFEPATH", "1").stdin(Stdio::piped());
    let mut child = command.spawn().with_context(needs)?;
    // The pipe stays open until the end, so that the package stops if this process is killed.
    let mut pipe = child.stdin.take();
    let line = serde_json::to_string(order)? + "\n";
    // If it does not read, its status says why.
    _ = pipe.as_mut().map(|pipe| pipe.write_all(line.as_bytes()));
    let status = child.wait()?;
    match status.code() {
        Some(0) => Ok(()),
        Some(EXPLAINED) => Err(anyhow!("the batch is unfinished; running it again keeps what is done")),
        Some(_) => Err(anyhow!(needs())),
        None => Err(anyhow!("{} ended by {status}; running the batch again keeps what is done", shown(&python))),
    }
}

/// Makes one partial profile.
pub fn step(job: &Job, part: usize) -> Result<(), Failure> {
    let step = &job.args.step;
    let path = job.out.work().join(PLAN);
    let unseen = || format!("{}: the run has ended, or this worker does not share its storage", shown(&path));
    let plan = serde_json::from_slice::<Plan>(&fs::read(&path).with_context(unseen)?).ok();
    let plan = plan.filter(|plan| plan.settings == job.settings.merged_stamp());
    let plan = plan.context("this worker has another version of fastreport, or other files for its flags")?;
    let inputs = plan.inputs.get(step.step_inputs.clone().unwrap_or_default()).context("no such inputs")?;
    job.out.refresh();
    job.read(inputs)?;
    let parts: Vec<_> = step.step_parts.iter().map(|&part| part_path(&job.out, part)).collect();
    let profile = job.merge(inputs, &parts)?;
    Ok(job.out.write_whole(&part_path(&job.out, part), |out| save(&profile, out))?)
}

#[cfg(feature = "parquet")]
fn save(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    profile.save(out)
}

#[cfg(not(feature = "parquet"))]
fn save(_: &Profile, _: &mut dyn Write) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
