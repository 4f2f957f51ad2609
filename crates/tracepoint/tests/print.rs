//! Formats and samples built by hand, printed through the public API.

use std::sync::Arc;

use fastreport_tracepoint::{Error, EventFormat, TracingData};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const FIELDS: &str = "\
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;

\tfield:short nice;\toffset:2;\tsize:2;\tsigned:1;
\tfield:int error;\toffset:4;\tsize:4;\tsigned:1;
\tfield:u64 state;\toffset:8;\tsize:8;\tsigned:0;
\tfield:char comm[TASK_COMM_LEN];\toffset:16;\tsize:8;\tsigned:0;
\tfield:__data_loc char[] path;\toffset:24;\tsize:4;\tsigned:0;
\tfield:__rel_loc u16[] ports;\toffset:28;\tsize:4;\tsigned:0;
\tfield:__u8 address[16];\toffset:32;\tsize:16;\tsigned:0;
\tfield:void * site;\toffset:48;\tsize:LONG;\tsigned:0;
\tfield:unsigned long cpus[1];\toffset:56;\tsize:LONG;\tsigned:0;
";

#[derive(Clone, Copy)]
struct Machine {
    big_endian: bool,
    long: usize,
}

const MACHINES: [Machine; 4] = [
    Machine { big_endian: false, long: 8 },
    Machine { big_endian: false, long: 4 },
    Machine { big_endian: true, long: 8 },
    Machine { big_endian: true, long: 4 },
];

impl Machine {
    fn number(self, value: u64, size: usize) -> Vec<u8> {
        if self.big_endian { value.to_be_bytes()[8 - size..].to_vec() } else { value.to_le_bytes()[..size].to_vec() }
    }

    fn tracing_data(self, print_fmt: &str) -> Vec<u8> {
        let sized = |text: &str, size| [self.number(text.len() as u64, size), text.into()].concat();
        let fields = FIELDS.replace("LONG", &self.long.to_string());
        [
            b"\x17\x08\x44tracing0.5\0".to_vec(),
            vec![self.big_endian.into(), self.long as u8],
            self.number(4096, 4),
            [b"header_page\0".to_vec(), sized("", 8), b"header_event\0".to_vec(), sized("", 8)].concat(),
            [self.number(0, 4), self.number(1, 4), b"demo\0".to_vec(), self.number(1, 4)].concat(),
            sized(&format!("name: event\nID: 7\nformat:\n{fields}\nprint fmt: {print_fmt}\n"), 8),
            sized("", 4),
            sized("0xc0001010 : \"Start context switch\\n\"\n", 4),
        ]
        .concat()
    }

    fn format(self, print_fmt: &str) -> Arc<EventFormat> {
        TracingData::parse(&self.tracing_data(print_fmt)).unwrap().format(7).unwrap().clone()
    }

    fn sample(self) -> Vec<u8> {
        let long = |value| [self.number(value, self.long), vec![0; 8 - self.long]].concat();
        [
            [self.number(7, 2), self.number(-5i64 as u64, 2), self.number(-2i64 as u64, 4)].concat(),
            self.number(0x103, 8),
            b"my task\0".to_vec(),
            [self.number(5 << 16 | 64, 4), self.number(4 << 16 | 37, 4)].concat(),
            vec![0x20, 1, 0x0d, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1],
            [long(0xc000_1010), long(0x10f)].concat(),
            [b"/etc\0".to_vec(), self.number(80, 2), self.number(443, 2)].concat(),
        ]
        .concat()
    }
}

fn text(print: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = b"kept".to_vec();
    print(&mut out);
    String::from_utf8_lossy(out.strip_prefix(b"kept").unwrap()).into_owned()
}

fn symbol(address: u64, out: &mut Vec<u8>) -> Option<u64> {
    address.checked_sub(0xc000_1000).inspect(|_| out.extend(b"schedule"))
}

#[track_caller]
fn check(print_fmt: &str, expected: &str) {
    for machine in MACHINES {
        assert_eq!(text(|out| machine.format(print_fmt).print(&machine.sample(), &mut symbol, out)), expected);
    }
}

#[test]
fn numbers_follow_printf() {
    check(r#""%d %u %hx %hhu", REC->error, REC->error, REC->error, REC->nice"#, "-2 4294967294 fffe 251");
    check(r#""[%5d][%-5d][%05d][%+d][%.3d]", -2, -2, -2, 2, 2"#, "[   -2][-2   ][-0002][+2][002]");
    check(r#""%#x %#x %#06X %#o %c 100%%", 0, 255, 255, 8, 'W'"#, "0 0xff 0X00FF 010 W 100%");
    check(r#""[%*d][%*d]" "[%.*s]", 3, 1, -3, 1, 2, REC->comm"#, "[  1][1  ][my]");
}

#[test]
fn long_has_the_size_of_the_recorded_machine() {
    let print = |machine: Machine| {
        text(|out| machine.format(r#""%lx %zu", -1L, sizeof(long)"#).print(&machine.sample(), &mut symbol, out))
    };
    assert_eq!(print(MACHINES[0]), "ffffffffffffffff 8");
    assert_eq!(print(MACHINES[1]), "ffffffff 4");
}

#[test]
fn expressions_follow_c() {
    check(r#""%d %d %d", 1 + 2 * 3 << 1, 10 - 3 - 2, REC->state & 1 | 4 ^ 6"#, "14 5 3");
    check(r#""%s", REC->error < 0 ? "failed" : REC->error ? "odd" : "fine""#, "failed");
    check(r#""%d %d %d", (u8)REC->state, (s8)(REC->state + 252), REC->nice / 2"#, "3 -1 -2");
    check(r#""%d %d %d", !REC->state, ~(REC)->nice, (unsigned int)REC->error == -2"#, "0 4 1");
    check(r#""%d %d %d", REC->state / 0, (fmode_t)(REC->state) % 10, (unknown) + 1"#, "0 9 1");
    check(r#""%d %d %d", REC->address[1], REC->ports[1], REC->address[16]"#, "1 443 0");
    check(r#""%x", __builtin_constant_p(REC->state) ? 0 : __fswab16(REC->state)"#, "301");
}

#[test]
fn strings_come_from_arrays_locations_and_the_kernel() {
    check(r#""%-8s|%s|%s", REC->comm, __get_str(path), REC->site"#, "my task |/etc|Start context switch");
}

#[test]
fn flags_and_symbols_show_what_has_no_name() {
    check(r#""%s", __print_flags(REC->state, "|", { 1, "S" }, { (1 << 1), "D" }, { 4, "T" }, { })"#, "S|D|0x100");
    check(r#""%s", __print_flags(REC->state & 1, "|", { 1 << NOT_EXPORTED, "WRONG" })"#, "0x1");
    check(r#""%s", __print_symbolic(REC->error, { 0, "OK" }, { -2, "ENOENT" }, { 0, ((void *)0) })"#, "ENOENT");
    check(r#""%s", __print_symbolic(REC->error, { 0, "OK" })"#, "0xfffffffe");
    check(r#""%s", __print_symbolic(REC->state & 1, { TIMER_SOFTIRQ, "TIMER" })"#, "TIMER");
}

#[test]
fn arrays_and_masks() {
    check(r#""%s %s", __print_hex(REC->address, 3), __print_hex_str(REC->address, 2)"#, "20 01 0d 2001");
    check(
        r#""%s", __print_array(__get_rel_dynamic_array(ports), __get_rel_dynamic_array_len(ports) / 2, sizeof(u16))"#,
        "{0x50,0x1bb}",
    );
    check(r#""%s %*pbl %*pb", __get_cpumask(cpus), 3, REC->cpus, 32, REC->cpus"#, "0-3,8 0-2 0000010f");
}

#[test]
fn pointer_extensions() {
    check(
        r#""%p %p %ps %pS %pS", REC->site, 0, REC->site, REC->site, 16"#,
        "0xc0001010 (nil) schedule schedule+0x10 0x10",
    );
    check(r#""%pI4 %pi4 %pI6c", REC->address, REC->address, &REC->address"#, "32.1.13.184 032.001.013.184 2001:db8::1");
    check(r#""%pI6", REC->address"#, "2001:0db8:0000:0000:0000:0000:0000:0001");
    check(r#""%pM %pmR %3phD", REC->address, REC->address, REC->address"#, "20:01:0d:b8:00:00 0000b80d0120 20-01-0d");
    check(r#""%pUL", REC->address"#, "B80D0120-0000-0000-0000-000000000001");

    let machine = MACHINES[0];
    let mut raw = machine.sample();
    raw[32..40].copy_from_slice(&[2, 0, 0, 80, 127, 0, 0, 1]);
    assert_eq!(text(|out| machine.format(r#""%pISpc", REC->address"#).print(&raw, &mut symbol, out)), "127.0.0.1:80");
}

#[test]
fn what_cannot_be_evaluated_is_printed_as_fields() {
    let machine = MACHINES[0];
    let fields = "nice=-5 error=-2 state=259 comm=my task path=/etc ports=ARRAY[50, 00, bb, 01] \
        address=ARRAY[20, 01, 0d, b8, 00, 00, 00, 00, 00, 00, 00, 00, 00, 00, 00, 01] site=0xc0001010 \
        cpus=ARRAY[0f, 01, 00, 00, 00, 00, 00, 00]";
    let deep = ["(", "-", "REC->state ? 1 : ", "REC->state + ", "(int)", "1 || 1 && 1 | 1 ^ 1 & 1 == 1 < 1 + 1 * ("]
        .map(|part| format!("\"%d\", {}1", part.repeat(20_000)));
    let plain = [r#""%u", jiffies_to_msecs(REC->state)"#, r#""%d %d", 1"#, r#""%d", REC->absent"#, "\"open"];
    for print_fmt in plain.into_iter().chain(deep.iter().map(String::as_str)) {
        let format = machine.format(print_fmt);
        assert_eq!(text(|out| format.print(&machine.sample(), &mut symbol, out)), fields);
        assert_eq!(text(|out| format.print_fields(&machine.sample(), out)), format!(" {fields}"));
    }
}

#[test]
fn a_cell_is_what_the_text_shows_for_the_field() {
    let machine = MACHINES[2];
    let raw = machine.sample();
    let format = machine.format(
        r#""comm=%s state=%s%s at 0x%08x site=%ps", REC->comm, REC->state ? "S" : "R", "+", REC->error, REC->site"#,
    );
    let field = |name| format.field(name).unwrap();
    let cells = ["comm", "state", "error", "nice"].map(|name| text(|out| field(name).print(&raw, out)));
    assert_eq!(cells, ["my task", "S+", "0xfffffffe", "-5"]);
    assert_eq!(text(|out| field("site").print_with_symbols(&raw, &mut symbol, out)), "schedule");
    assert_eq!(text(|out| field("state").print_raw(&raw, &mut symbol, out)), "259");
    assert_eq!(["nice", "common_type", "comm"].map(|name| field(name).integer(&raw)), [Some(-5), Some(7), None]);
    assert_eq!(field("error").integer(&raw[..7]), None);
    assert_eq!((format.system(), format.name(), format.fields()[0].name()), ("demo", "event", "nice"));
}

#[test]
fn output_is_bounded() {
    let format = MACHINES[0].format(&format!("\"{}\"{}", "%*d".repeat(500), ", 2000000000, 1".repeat(500)));
    assert_eq!(text(|out| format.print(&[], &mut symbol, out)).len(), 1 << 16);
}

#[test]
fn damage_is_named() {
    let data = MACHINES[0].tracing_data("\"\"");
    assert_eq!(TracingData::parse(&data[1..]).unwrap_err(), Error::NotTracingData);
    assert_eq!(TracingData::parse(&data[..20]).unwrap_err(), Error::Truncated("header"));
    assert_eq!(TracingData::parse(&data[..200]).unwrap_err(), Error::Truncated("event formats"));
    assert!(TracingData::parse(&data[..data.len() - 1]).unwrap().format(7).is_some());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn damaged_formats_and_samples_leave_earlier_output_alone(
        machine in 0..4usize,
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&b"09(),*[]%\"\\-\xff\0 "[..])), 0..4),
        raw in prop::collection::vec(any::<u8>(), 0..90),
    ) {
        let mut data = MACHINES[machine].tracing_data(
            r#""a=%*d %.*s %pISpc %pU %*pb %s %s %d", REC->error, REC->ports[REC->nice], REC->nice, __get_str(path),
            REC->address, REC->comm, REC->nice, REC->cpus, __print_array(REC->address, REC->error, 4),
            __print_flags(REC->state, "|", { 1, "S" }), REC->error / REC->nice << REC->state"#,
        );
        for (index, byte) in edits {
            *index.get_mut(&mut data) = byte;
        }
        if let Some(format) = TracingData::parse(&data).unwrap_or_default().format(7) {
            text(|out| format.print(&raw, &mut symbol, out));
            text(|out| format.print_fields(&raw, out));
        }
    }
}
