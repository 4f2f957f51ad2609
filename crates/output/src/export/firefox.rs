//! The Firefox Profiler's processed format: a track for each thread, with every sample at its time.

use std::collections::BTreeMap;
use std::io::{self, Write};

use fastreport_profile::{Context, Profile, Row, StackFold};
use fxprof_processed_profile as fx;

use super::counts_time;

/// The format has no place for periods, so samples weigh one each. Times count from the start of each recording.
pub fn write_firefox(profile: &Profile, event: &str, out: &mut dyn Write) -> io::Result<()> {
    let recordings = recordings(profile, event);
    let usual_gap = usual_gap(recordings.values());
    let interval = fx::SamplingInterval::from_nanos(usual_gap);
    let mut file = fx::Profile::new(event, fx::ReferenceTimestamp::from_millis_since_unix_epoch(0.0), interval);
    file.set_symbolicated(true);
    let user = file.add_category("User", fx::CategoryColor::Yellow);
    let kernel = file.add_category("Kernel", fx::CategoryColor::Orange);
    let frames: Vec<fx::FrameInfo> = (profile.frames().iter())
        .map(|frame| fx::FrameInfo {
            frame: fx::Frame::Label(file.intern_string(&profile.label(frame))),
            category_pair: if frame.mode.is_kernel() { kernel } else { user }.into(),
            flags: fx::FrameFlags::empty(),
        })
        .collect();

    let mut stacks = StackFold::new(profile, None);
    for processes in recordings.into_values() {
        let rows = processes.values().flat_map(BTreeMap::values).flatten();
        let start = rows.filter_map(|row| row.time).min().map_or(0, u64::from);
        let time = |row: &Row| fx::Timestamp::from_nanos_since_reference(row.time.map_or(0, |time| time.get() - start));
        for (pid, threads) in processes {
            let context = |rows: &[&Row]| profile.context(rows[0].context);
            let Some(leader) = threads.get(&pid).or(threads.values().next()) else { continue };
            let born = threads.values().map(|rows| time(rows[0])).min().unwrap_or(time(leader[0]));
            let process = file.add_process(&context(leader).process_name, pid, born);
            for (tid, rows) in threads {
                let thread = file.add_thread(process, tid, time(rows[0]), tid == pid);
                file.set_thread_name(thread, &context(&rows).thread_name);
                stacks.restart(None);
                for row in rows {
                    let stack = stacks.fold(row.stack, |parent, frame| {
                        let frame = file.intern_frame(thread, frames[frame.index()].clone());
                        Some(file.intern_stack(thread, parent, frame))
                    });
                    let weight = row.weight.samples.try_into().unwrap_or(i32::MAX);
                    // The height of a track is its CPU time, which only a clock event measures.
                    let busy = if counts_time(event) { row.weight.period } else { usual_gap };
                    file.add_sample(thread, time(row), stack, fx::CpuDelta::from_nanos(busy), weight);
                }
            }
        }
    }
    Ok(serde_json::to_writer(out, &file)?)
}

/// Rows in order of time, by process and thread. No list is empty.
type Processes<'a> = BTreeMap<u32, BTreeMap<u32, Vec<&'a Row>>>;

fn recordings<'a>(profile: &'a Profile, event: &str) -> BTreeMap<(&'a str, &'a str), Processes<'a>> {
    let mut recordings = BTreeMap::<_, Processes>::new();
    for (context, rows) in profile.by_context().filter(|(context, _)| &*context.event == event) {
        let Context { host, recording, pid, tid, .. } = context;
        let [pid, tid] = [pid, tid].map(|id| id.unwrap_or(0).cast_unsigned());
        recordings
            .entry((&**host, &**recording))
            .or_default()
            .entry(pid)
            .or_default()
            .entry(tid)
            .or_default()
            .extend(rows);
    }
    for rows in recordings.values_mut().flat_map(BTreeMap::values_mut).flat_map(BTreeMap::values_mut) {
        rows.sort_by_key(|row| row.time);
    }
    recordings
}

/// The median time between two samples of a thread, in nanoseconds.
fn usual_gap<'a>(recordings: impl Iterator<Item = &'a Processes<'a>>) -> u64 {
    let pairs = recordings.flat_map(BTreeMap::values).flat_map(BTreeMap::values).flat_map(|rows| rows.windows(2));
    let gap = |pair: &[&Row]| Some(pair[1].time?.get() - pair[0].time?.get()).filter(|&gap| gap > 0);
    let mut gaps: Vec<u64> = pairs.filter_map(gap).collect();
    gaps.sort_unstable();
    gaps.get(gaps.len() / 2).copied().unwrap_or(1_000_000)
}
