//! Writes large Intel PT recordings of a real program, for timing beside perf.
//!
//! Usage: intel_pt FOLDER MILLIONS,... PROGRAM [ARGUMENT...]
//!
//! The program is single-stepped once. Processes then repeat that run, moving among four CPUs, until the trace holds so
//! many millions of instructions. Each size goes to `FOLDER/ptMILLIONS.data`.

use std::error::Error;

#[cfg(all(target_arch = "x86_64", target_env = "gnu"))]
fn main() -> Result<(), Box<dyn Error>> {
    use fastreport_testkit::trace::pt::{Recorder, Setup, single_step};

    const USAGE: &str = "usage: intel_pt FOLDER MILLIONS,... PROGRAM [ARGUMENT...]";
    const CPUS: u32 = 4;
    /// The instructions between interrupts.
    const INTERVAL: usize = 400_000;

    let mut arguments = std::env::args().skip(1);
    let folder = arguments.next().ok_or(USAGE)?;
    let sizes = arguments.next().ok_or(USAGE)?.split(',').map(str::parse).collect::<Result<Vec<u64>, _>>()?;
    let execution = single_step(std::process::Command::new(arguments.next().ok_or(USAGE)?).args(arguments))?;

    for millions in sizes {
        let mut recorder = Recorder::new(Setup { is_large: true, ..Setup::default() });
        let mut pid = 1000;
        while recorder.instructions < millions * 1_000_000 {
            pid += 1;
            let mut cpu = pid % CPUS;
            recorder.switch_to(cpu, pid);
            recorder.play(&execution.first(millions * 1_000_000 - recorder.instructions), INTERVAL, |recorder, _| {
                cpu = (cpu + 1) % CPUS;
                recorder.switch_to(cpu, pid);
            });
            if pid % 16 == 0 {
                recorder.stop(0);
                recorder.save();
            }
        }
        std::fs::write(format!("{folder}/pt{millions}.data"), recorder.finish())?;
    }
    Ok(())
}

#[cfg(not(all(target_arch = "x86_64", target_env = "gnu")))]
fn main() -> Result<(), Box<dyn Error>> {
    Err("the traced program has to run on x86-64".into())
}
