//! The fields that lines start with: the task, the time, the period and the event.

use fastreport_format::Stamp;
use fastreport_passes::model::Sample;
use fastreport_units::Timestamp;

use super::repeated::{Latest, TaskKey};
use crate::script::fields::Field;
use crate::script::settings::{Layout, TIME_MARK, Times};
use crate::script::{Script, details};
use crate::text::Append;

impl Script<'_> {
    /// What samples and other records both start with. `misc` is the text of the field of that name.
    pub(in crate::script) fn start_line(
        &self,
        out: &mut Vec<u8>,
        layout: &Layout,
        comm: &[u8],
        stamp: Stamp,
        misc: impl FnOnce(&mut Vec<u8>),
    ) {
        Self::task_fields(out, layout, comm, stamp, misc);
        self.time_fields(out, layout, stamp.time);
    }

    fn task_fields(out: &mut Vec<u8>, layout: &Layout, comm: &[u8], stamp: Stamp, misc: impl FnOnce(&mut Vec<u8>)) {
        let fields = layout.fields;
        if fields.has(Field::Comm) {
            out.spaces(if layout.has_stack { 0 } else { 16usize.saturating_sub(comm.len()) }).bytes(comm).bytes(" ");
        }
        match (fields.has(Field::Pid), fields.has(Field::Tid)) {
            (true, true) => _ = out.id(stamp.ids.pid.signed(), 7).format(format_args!("/{:<7} ", stamp.ids.tid)),
            (true, false) => _ = out.id(stamp.ids.pid.signed(), 7).bytes(" "),
            (false, true) => _ = out.id(stamp.ids.tid.signed(), 7).bytes(" "),
            (false, false) => {}
        }
        if fields.has(Field::Cpu) {
            match stamp.cpu.known() {
                Some(cpu) => out.bytes("[").digits(cpu.into(), 3, b'0').bytes("] "),
                None => out.bytes("[-01] "),
            };
        }
        if fields.has(Field::Misc) {
            let start = out.len();
            misc(out);
            out.resize(start + 6, b' ');
        }
    }

    #[inline(always)]
    fn time_fields(&self, out: &mut Vec<u8>, layout: &Layout, time: Timestamp) {
        let fields = layout.fields;
        let settings = self.settings;
        if fields.has(Field::TimeOfDay) {
            details::time_of_day(out, time.0.wrapping_add(self.wall_clock), settings.nanoseconds);
        }
        if fields.has(Field::Time) {
            if settings.times == Times::Absolute {
                out.seconds(time.0, 5, settings.nanoseconds)
            } else {
                out.bytes([TIME_MARK])
            }
            .bytes(": ");
        }
    }

    /// A sample's fields up to the name of its event.
    #[inline(always)]
    pub(super) fn start_sample(
        &self,
        out: &mut Vec<u8>,
        layout: &Layout,
        sample: &Sample<'_>,
        task: &mut Latest<TaskKey>,
    ) {
        let &Sample { ids, time, cpu, .. } = sample;
        task.write(out, TaskKey::of(sample), |text| {
            let comm = self.recording.machine.catalog.text(sample.comm).safe();
            let misc = |text: &mut Vec<u8>| details::mode_letter(text, sample.location.frame.mode);
            Self::task_fields(text, layout, comm, Stamp { event: 0, ids, time, cpu }, misc);
        });
        self.time_fields(out, layout, time);
        if layout.fields.has(Field::Period) {
            out.digits(sample.period, 10, b' ').bytes(" ");
        }
        if layout.fields.has(Field::Event) {
            out.bytes(&layout.label);
        }
    }
}
