//! An event's attributes by perf's names.

use fastreport_format::{Attr, Endian, field};

const TYPES: &str = "HARDWARE SOFTWARE TRACEPOINT HW_CACHE RAW BREAKPOINT";
const HARDWARE: &str = "CPU_CYCLES INSTRUCTIONS CACHE_REFERENCES CACHE_MISSES BRANCH_INSTRUCTIONS BRANCH_MISSES \
    BUS_CYCLES STALLED_CYCLES_FRONTEND STALLED_CYCLES_BACKEND REF_CPU_CYCLES";
const SOFTWARE: &str = "CPU_CLOCK TASK_CLOCK PAGE_FAULTS CONTEXT_SWITCHES CPU_MIGRATIONS PAGE_FAULTS_MIN \
    PAGE_FAULTS_MAJ ALIGNMENT_FAULTS EMULATION_FAULTS DUMMY BPF_OUTPUT CGROUP_SWITCHES";
const READ_FORMAT: &str = "TOTAL_TIME_ENABLED TOTAL_TIME_RUNNING ID GROUP LOST";
const BRANCH_TYPES: &str = "USER KERNEL HV ANY ANY_CALL ANY_RETURN IND_CALL ABORT_TX IN_TX NO_TX COND CALL_STACK \
    IND_JUMP CALL NO_FLAGS NO_CYCLES TYPE_SAVE HW_INDEX PRIV_SAVE COUNTERS";
/// The bitfields, lowest first. All but `precise_ip` are one bit wide.
const FLAGS: &str = "disabled inherit pinned exclusive exclude_user exclude_kernel exclude_hv exclude_idle mmap comm \
    freq inherit_stat enable_on_exec task watermark precise_ip mmap_data sample_id_all exclude_host exclude_guest \
    exclude_callchain_kernel exclude_callchain_user mmap2 comm_exec use_clockid context_switch write_backward \
    namespaces ksymbol bpf_event aux_output cgroup text_poke build_id inherit_thread remove_on_exec sigtrap \
    defer_callchain defer_output";

/// The name and value of each attribute that is not zero, and of the type and the configuration in any case. `pmu` is
/// the name of the type, and `tracepoint` that of the configuration.
pub(crate) fn attributes(
    attr: &Attr,
    endian: Endian,
    pmu: Option<&str>,
    tracepoint: Option<&str>,
) -> Vec<(&'static str, String)> {
    let nth = |prefix: &str, names: &str, index: u64| {
        Some(format!("{prefix}{}", names.split_whitespace().nth(index.try_into().ok()?)?))
    };
    let named = |number: String, name: Option<String>| name.map_or(number.clone(), |name| format!("{number} ({name})"));
    let kind = nth("PERF_TYPE_", TYPES, attr.kind.into());
    let kind = if attr.kind == Attr::RAW || kind.is_none() { pmu.map(str::to_owned).or(kind) } else { kind };
    let config = match attr.kind {
        // On a hybrid machine, the high half names the kind of core.
        Attr::HARDWARE => nth("PERF_COUNT_HW_", HARDWARE, attr.config & 0xffff_ffff),
        Attr::SOFTWARE => nth("PERF_COUNT_SW_", SOFTWARE, attr.config),
        Attr::TRACEPOINT => tracepoint.map(str::to_owned),
        _ => None,
    };
    let hex = |value: u64| if value == 0 { "0".to_owned() } else { format!("{value:#x}") };
    let bits = |names: &str, set: u64| {
        let names = names.split_whitespace().enumerate().filter(|(bit, _)| set >> bit & 1 == 1);
        Vec::from_iter(names.map(|(_, name)| name)).join("|")
    };
    let half = |offset| endian.u32(&attr.bytes, offset).unwrap_or(0).to_string();
    let word = |offset| endian.u64(&attr.bytes, offset).unwrap_or(0);

    let mut optional = vec![
        ("{ sample_period, sample_freq }", attr.sample_period.to_string()),
        ("sample_type", bits(field::NAMES, attr.sample_type)),
        ("read_format", bits(READ_FORMAT, attr.read_format)),
    ];
    let mut flags = attr.flags;
    for name in FLAGS.split_whitespace() {
        let width = if name == "precise_ip" { 2 } else { 1 };
        optional.push((name, (flags % (1 << width)).to_string()));
        flags >>= width;
    }
    optional.extend([
        ("{ wakeup_events, wakeup_watermark }", half(48)),
        ("bp_type", half(52)),
        ("{ bp_addr, config1 }", hex(word(56))),
        ("{ bp_len, config2 }", hex(word(64))),
        ("branch_sample_type", bits(BRANCH_TYPES, attr.branch_sample_type)),
        ("sample_regs_user", hex(attr.sample_regs_user)),
        ("sample_stack_user", half(88)),
        ("clockid", half(92)),
        ("sample_regs_intr", hex(attr.sample_regs_intr)),
        ("aux_watermark", half(104)),
        ("sample_max_stack", endian.u16(&attr.bytes, 108).unwrap_or(0).to_string()),
        ("aux_sample_size", half(112)),
        ("sig_data", word(120).to_string()),
    ]);
    let always = [
        ("type", named(attr.kind.to_string(), kind)),
        ("size", attr.bytes.len().to_string()),
        ("config", named(hex(attr.config), config)),
    ];
    always.into_iter().chain(optional.into_iter().filter(|(_, value)| !matches!(value.as_str(), "" | "0"))).collect()
}
