//! perf's flags that fastreport does not act on. One that could change the result is refused by name; the others are
//! accepted, so that existing command lines keep working.

use clap::{Arg, ArgAction, ArgMatches, Command};

/// The commands of perf's that fastreport lacks.
const COMMANDS: &str = "bench buildid-cache c2c check config daemon data ftrace inject iostat kallsyms \
    kmem kvm kwork list lock mem probe record sched stat test timechart top trace";

/// perf's sort keys that fastreport lacks.
const SORT_KEYS: &str = "addr cache callchain_branch_abort callchain_branch_cycles callchain_branch_predicted \
    comm_nodigit dcacheline dso_size dtlb ipc_lbr ipc_null local_retire_lat memory op retire_lat simd symbol_iaddr \
    transaction type typecln typeoff weight1 weight2 weight3";

pub fn is_command(word: &str) -> bool {
    COMMANDS.split(' ').any(|command| command == word)
}

pub fn is_sort_key(name: &str) -> bool {
    SORT_KEYS.split(' ').any(|key| key == name)
}

/// Flags as `name`, `name/letter`, and either with a final `=` if it takes a value or `?` if it may; then the reason
/// for refusing them, if any.
type Flags = (&'static str, Option<&'static str>);

const NO_EFFECT: Option<&str> = None;
const USE_PERF: Option<&str> = Some("use perf for that");

const REPORT: &[Flags] = &[
    ("force/f modules/m skip-empty disable-order show-on-off-events samples= pretty= unwind-style=", NO_EFFECT),
    ("addr2line= addr2line-style= objdump=", NO_EFFECT),
    ("gtk", Some("the browser is in the terminal; `-o report.html` makes a page to explore")),
    ("branch-history total-cycles stitch-lbr", USE_PERF),
    ("ignore-vmlinux show-ref-call-graph switch-on= switch-off= no-skip-empty", USE_PERF),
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
    ("debug-mode/d Latency/L per-event-dump stitch-lbr", USE_PERF),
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
        "evlist" => &[("force/f", NO_EFFECT)],
        "buildid-list" => &[("force/f verbose/v", NO_EFFECT)],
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
