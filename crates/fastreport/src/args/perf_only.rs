//! perf's flags that fastreport does not act on. One that could change the result is refused by name; the others are
//! accepted, so that existing command lines keep working.

use clap::{Arg, ArgAction, ArgMatches, Command};

/// The commands of perf's that its users are likely to try here.
pub const COMMANDS: [&str; 12] = [
    "buildid-cache",
    "buildid-list",
    "c2c",
    "evlist",
    "inject",
    "list",
    "mem",
    "record",
    "sched",
    "stat",
    "top",
    "trace",
];

/// Flags as `name`, `name/letter`, and either with a final `=` if it takes a value or `?` if it may; then the reason
/// for refusing them, if any.
type Flags = (&'static str, Option<&'static str>);

const NO_EFFECT: Option<&str> = None;
const USE_PERF: Option<&str> = Some("use perf for that");

const REPORT: &[Flags] = &[
    ("force/f modules/m skip-empty disable-order show-on-off-events samples= pretty= unwind-style=", NO_EFFECT),
    ("addr2line= addr2line-style= objdump=", NO_EFFECT),
    ("gtk", Some("the browser is in the terminal; `-o report.html` makes a page to explore")),
    ("dump-raw-trace/D threads/T mmaps show-info/I branch-history total-cycles stitch-lbr", USE_PERF),
    ("ignore-callees= ignore-vmlinux show-ref-call-graph switch-on= switch-off= no-skip-empty", USE_PERF),
];

const SCRIPT: &[Flags] = &[
    (
        "force/f all-cpus/a verbose/v show-on-off-events merge-callchains addr2line= unwind-style= max-blocks=",
        NO_EFFECT,
    ),
    (
        "script/s= gen-script/g= list/l dlfilter= dlarg= list-dlfilters",
        Some("no interpreter or plug-in is ever started"),
    ),
    ("xed?", Some("instructions are disassembled without it; use --insn-trace=disasm")),
    ("graph-function=", None),
    ("guest-code guestkallsyms= guestmodules= guestmount= guestvmlinux=", Some("guest addresses are not resolved")),
    ("dump-raw-trace/D dump-unsorted-raw-trace debug-mode/d Latency/L show-info/I per-event-dump stitch-lbr", USE_PERF),
    ("show-bpf-events show-text-poke-events show-round-events show-namespace-events show-kernel-path", USE_PERF),
    ("switch-on= switch-off= addr-range= no-merge-callchains", USE_PERF),
];

const ANNOTATE: &[Flags] = &[
    ("force/f modules/m skip-empty verbose/v objdump= addr2line=", NO_EFFECT),
    ("data-type? code-with-type type-stat insn-stat dump-raw-trace/D ignore-vmlinux gtk", USE_PERF),
];

fn flags(command: &str) -> impl Iterator<Item = (Arg, Option<&'static str>)> {
    let table = match command {
        "report" => REPORT,
        "script" => SCRIPT,
        "annotate" => ANNOTATE,
        _ => &[],
    };
    table.iter().flat_map(|&(flags, reason)| flags.split(' ').map(move |flag| (argument(flag), reason)))
}

fn argument(flag: &'static str) -> Arg {
    let bare = flag.trim_end_matches(['=', '?']);
    let (name, letter) = bare.split_once('/').map_or((bare, None), |(name, letter)| (name, letter.chars().next()));
    let argument = Arg::new(name).long(name).short(letter).hide(true).action(ArgAction::Set);
    match &flag[bare.len()..] {
        "=" => argument,
        "?" => argument.num_args(0..=1).require_equals(true).default_missing_value(""),
        _ => argument.num_args(0).default_missing_value(""),
    }
}

pub fn add_to(definition: Command) -> Command {
    definition.mut_subcommands(|command| {
        let arguments: Vec<_> = flags(command.get_name()).map(|(argument, _)| argument).collect();
        command.args(arguments)
    })
}

pub fn refuse(matches: &ArgMatches) -> Result<(), String> {
    let Some((command, matches)) = matches.subcommand() else { return Ok(()) };
    let refused = flags(command).find_map(|(argument, reason)| {
        Some((reason?, argument)).filter(|(_, argument)| matches.contains_id(argument.get_id().as_str()))
    });
    refused.map_or(Ok(()), |(reason, argument)| Err(format!("--{} is not supported: {reason}", argument.get_id())))
}
