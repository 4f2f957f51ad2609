//! Running a real program one instruction at a time.

#![expect(unsafe_code, reason = "ptrace has no safe interface in the standard library")]

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::null_mut;

use super::execution::{Action, Ending, Execution, Mapping, classify};

const CODE_SEGMENT_64: u64 = 0x33;

/// Runs a single-threaded program to its end. It must get no signals, and make no use of the vDSO.
pub fn single_step(command: &mut Command) -> io::Result<Execution> {
    // SAFETY: ptrace is safe to call between fork and exec.
    unsafe { command.pre_exec(|| request(libc::PTRACE_TRACEME, 0, null_mut())) };
    let pid = command.spawn()?.id().cast_signed();
    wait(pid);
    let options = libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_EXITKILL;
    request(libc::PTRACE_SETOPTIONS, pid, std::ptr::without_provenance_mut(options as usize))?;
    let mut execution = Execution::default();
    let mut program = Program::after_exec(pid, &mut execution)?;
    let mut ip = registers(pid)?.rip;
    let mut block_start = 0;
    loop {
        let bytes = program.instruction(ip)?;
        request(libc::PTRACE_SINGLESTEP, pid, null_mut())?;
        let status = wait(pid);
        let has_exited = !libc::WIFSTOPPED(status);
        let has_execed = status >> 16 == libc::PTRACE_EVENT_EXEC;
        if has_execed {
            // The system call has yet to return.
            request(libc::PTRACE_SINGLESTEP, pid, null_mut())?;
            wait(pid);
        }
        let after = if has_exited { None } else { Some(registers(pid)?) };
        let next = after.map_or(0, |after| after.rip);
        let ending = classify(&bytes, program.is_64_bit, ip, next, || program.word(after.map_or(0, |after| after.rsp)));
        // A repeated string instruction stops after each round.
        if ending.is_none() && next == ip {
            continue;
        }
        execution.ips.push(ip);
        if let Some(ending) = ending {
            execution.actions.push(Action::Block { ips: block_start..execution.ips.len(), ending, next });
            block_start = execution.ips.len();
        }
        if has_exited {
            return Ok(execution);
        } else if has_execed {
            program = Program::after_exec(pid, &mut execution)?;
        } else if ending == Some(Ending::Far) {
            program.note_mappings(&mut execution)?;
        }
        ip = next;
    }
}

/// The address space of the stepped process.
struct Program {
    pid: i32,
    memory: File,
    is_64_bit: bool,
    mappings: Vec<Mapping>,
    instructions: HashMap<u64, [u8; 16]>,
}

impl Program {
    fn after_exec(pid: i32, execution: &mut Execution) -> io::Result<Self> {
        let comm = fs::read_to_string(format!("/proc/{pid}/comm"))?.trim_end().to_owned();
        let is_64_bit = registers(pid)?.cs == CODE_SEGMENT_64;
        execution.actions.push(Action::Exec { comm, is_64_bit });
        let memory = File::open(format!("/proc/{pid}/mem"))?;
        let mut program = Self { pid, memory, is_64_bit, mappings: Vec::new(), instructions: HashMap::new() };
        program.note_mappings(execution)?;
        Ok(program)
    }

    fn note_mappings(&mut self, execution: &mut Execution) -> io::Result<()> {
        let parse = |line: &str| {
            let [range, "r-xp", offset, _, _, path] = line.split_whitespace().collect::<Vec<_>>()[..] else {
                return None;
            };
            let (start, end) = range.split_once('-')?;
            let hex = |digits| u64::from_str_radix(digits, 16).ok();
            path.starts_with('/').then_some(Mapping {
                addresses: hex(start)?..hex(end)?,
                offset: hex(offset)?,
                path: path.to_owned(),
            })
        };
        let mappings: Vec<_> =
            fs::read_to_string(format!("/proc/{}/maps", self.pid))?.lines().filter_map(parse).collect();
        if mappings != self.mappings {
            execution
                .actions
                .extend(mappings.iter().filter(|mapping| !self.mappings.contains(mapping)).cloned().map(Action::Map));
            self.mappings = mappings;
            self.instructions.clear();
        }
        Ok(())
    }

    fn instruction(&mut self, ip: u64) -> io::Result<[u8; 16]> {
        if let Some(&bytes) = self.instructions.get(&ip) {
            return Ok(bytes);
        }
        let mut bytes = [0; 16];
        self.memory.read_at(&mut bytes, ip)?;
        self.instructions.insert(ip, bytes);
        Ok(bytes)
    }

    fn word(&self, address: u64) -> u64 {
        let mut bytes = [0; 8];
        self.memory.read_exact_at(&mut bytes[..if self.is_64_bit { 8 } else { 4 }], address).unwrap();
        u64::from_le_bytes(bytes)
    }
}

fn request(what: libc::c_uint, pid: i32, data: *mut libc::c_void) -> io::Result<()> {
    // SAFETY: of the requests made here only PTRACE_GETREGS writes to our memory, and `registers` gives it the room.
    if unsafe { libc::ptrace(what, pid, null_mut::<libc::c_void>(), data) } == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

fn registers(pid: i32) -> io::Result<libc::user_regs_struct> {
    // SAFETY: the struct holds only integers.
    let mut registers: libc::user_regs_struct = unsafe { std::mem::zeroed() };
    request(libc::PTRACE_GETREGS, pid, (&raw mut registers).cast())?;
    Ok(registers)
}

/// The status of the process once it has stopped or ended.
fn wait(pid: i32) -> i32 {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    assert_eq!(unsafe { libc::waitpid(pid, &raw mut status, 0) }, pid);
    status
}
