//! The Firefox Profiler's processed format: a track for each thread, with every sample at its time.

use std::collections::BTreeMap;
use std::io::{self, Write};

use fastreport_passes::schedule::ThreadState;
use fastreport_profile::{Context, Profile, Row, StackFold};
use fxprof_processed_profile as fx;

use super::counts_time;

/// What one sample of waiting or wall-clock time weighs in the profiler, in nanoseconds.
const TIME_UNIT: u64 = 1_000_000;

/// The format has no place for periods, so samples weigh one each. Times count from the start of each recording.
pub fn write_firefox(profile: &Profile, event: &str, out: &mut dyn Write) -> io::Result<()> {
    write(&[Part { profile, state: None }], event, out)
}

/// The same for waiting or wall-clock time, of which there is a profile for each state. Samples weigh their
/// milliseconds, and each wait is a marker in its thread's track too.
pub fn write_firefox_states(profiles: &[(ThreadState, Profile)], event: &str, out: &mut dyn Write) -> io::Result<()> {
    let parts: Vec<_> = profiles.iter().map(|(state, profile)| Part { profile, state: Some(*state) }).collect();
    write(&parts, event, out)
}

struct Part<'a> {
    profile: &'a Profile,
    state: Option<ThreadState>,
}

/// A row, and the index of its [`Part`].
#[derive(Clone, Copy)]
struct Item<'a> {
    part: usize,
    row: &'a Row,
}

/// Items in order of time, by process and thread. No list is empty.
type Processes<'a> = BTreeMap<u32, BTreeMap<u32, Vec<Item<'a>>>>;

/// A part's frames and stacks, as the file has them.
struct Interned<'a> {
    frames: Vec<fx::FrameInfo>,
    stacks: StackFold<'a, Option<fx::StackHandle>>,
    wait: Option<Wait>,
}

#[derive(Clone, Copy)]
struct Wait {
    state: ThreadState,
    category: fx::CategoryHandle,
}

impl fx::StaticSchemaMarker for Wait {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "Wait";
    const LOCATIONS: fx::MarkerLocations = fx::MarkerLocations::MARKER_CHART
        .union(fx::MarkerLocations::MARKER_TABLE)
        .union(fx::MarkerLocations::TIMELINE_OVERVIEW);
    const FIELDS: &'static [fx::StaticSchemaMarkerField] = &[];

    fn name(&self, profile: &mut fx::Profile) -> fx::StringHandle {
        profile.intern_string(self.state.name())
    }

    fn category(&self, _: &mut fx::Profile) -> fx::CategoryHandle {
        self.category
    }

    fn string_field_value(&self, _: u32) -> fx::StringHandle {
        unreachable!("the marker has no fields")
    }

    fn number_field_value(&self, _: u32) -> f64 {
        unreachable!("the marker has no fields")
    }
}

fn write(parts: &[Part<'_>], event: &str, out: &mut dyn Write) -> io::Result<()> {
    let recordings = recordings(parts, event);
    let has_states = parts.iter().any(|part| part.state.is_some());
    let interval = if has_states { TIME_UNIT } else { usual_gap(recordings.values()) };
    let epoch = fx::ReferenceTimestamp::from_millis_since_unix_epoch(0.0);
    let mut file = fx::Profile::new(event, epoch, fx::SamplingInterval::from_nanos(interval));
    file.set_symbolicated(true);
    let mut interned = intern(parts, &mut file);

    for processes in recordings.into_values() {
        let items = processes.values().flat_map(BTreeMap::values).flatten();
        let start = items.filter_map(|item| item.row.time).min().map_or(0, u64::from);
        let offset = |item: &Item<'_>| item.row.time.map_or(0, |time| time.get() - start);
        let time = |item: &Item<'_>| fx::Timestamp::from_nanos_since_reference(offset(item));
        for (pid, threads) in processes {
            let context = |items: &[Item<'_>]| parts[items[0].part].profile.context(items[0].row.context);
            let Some(leader) = threads.get(&pid).or(threads.values().next()) else { continue };
            let born = threads.values().map(|items| time(&items[0])).min().unwrap_or(time(&leader[0]));
            let process = file.add_process(&context(leader).process_name, pid, born);
            for (tid, items) in threads {
                let thread = file.add_thread(process, tid, time(&items[0]), tid == pid);
                file.set_thread_name(thread, &context(&items).thread_name);
                if has_states {
                    file.set_thread_show_markers_in_timeline(thread, true);
                }
                interned.iter_mut().for_each(|part| part.stacks.restart(None));
                // What is left of a millisecond goes to the next sample, so that short waits add up.
                let mut left_over = TIME_UNIT / 2;
                for item @ &Item { part, row } in &items {
                    let Interned { frames, stacks, wait } = &mut interned[part];
                    let stack = stacks.fold(row.stack, |parent, frame| {
                        let frame = file.intern_frame(thread, frames[frame.index()].clone());
                        Some(file.intern_stack(thread, parent, frame))
                    });
                    let mut weight = row.weight.samples;
                    if has_states {
                        left_over = left_over.saturating_add(row.weight.period);
                        weight = left_over / TIME_UNIT;
                        left_over %= TIME_UNIT;
                    }
                    // The height of a track is its CPU time, which only a clock event measures.
                    let busy = match wait {
                        Some(_) => 0,
                        None if counts_time(event) => row.weight.period,
                        None => interval,
                    };
                    let weight = weight.try_into().unwrap_or(i32::MAX);
                    file.add_sample(thread, time(item), stack, fx::CpuDelta::from_nanos(busy), weight);
                    if let (Some(wait), Some(_)) = (wait, row.time) {
                        let end =
                            fx::Timestamp::from_nanos_since_reference(offset(item).saturating_add(row.weight.period));
                        let marker = file.add_marker(thread, fx::MarkerTiming::Interval(time(item), end), *wait);
                        file.set_marker_stack(thread, marker, stack);
                    }
                }
            }
        }
    }
    Ok(serde_json::to_writer(out, &file)?)
}

fn intern<'a>(parts: &[Part<'a>], file: &mut fx::Profile) -> Vec<Interned<'a>> {
    let user = file.add_category("User", fx::CategoryColor::Yellow);
    let kernel = file.add_category("Kernel", fx::CategoryColor::Orange);
    let intern = |&Part { profile, state }: &Part<'a>| {
        let wait =
            state.and_then(|state| Some(Wait { state, category: file.add_category(state.name(), colour(state)?) }));
        let frames = profile.frames().iter().map(|frame| {
            let running = if frame.mode.is_kernel() { kernel } else { user };
            fx::FrameInfo {
                frame: fx::Frame::Label(file.intern_string(&profile.label(frame))),
                category_pair: wait.map_or(running, |wait| wait.category).into(),
                flags: fx::FrameFlags::empty(),
            }
        });
        Interned { frames: frames.collect(), stacks: StackFold::new(profile, None), wait }
    };
    parts.iter().map(intern).collect()
}

/// Running code is coloured by its mode instead.
fn colour(state: ThreadState) -> Option<fx::CategoryColor> {
    match state {
        ThreadState::Running => None,
        ThreadState::Runnable => Some(fx::CategoryColor::Green),
        ThreadState::Sleeping => Some(fx::CategoryColor::Blue),
        ThreadState::Uninterruptible => Some(fx::CategoryColor::Red),
        ThreadState::Unknown => Some(fx::CategoryColor::Gray),
    }
}

fn recordings<'a>(parts: &[Part<'a>], event: &str) -> BTreeMap<(&'a str, &'a str), Processes<'a>> {
    let mut recordings = BTreeMap::<_, Processes>::new();
    for (part, Part { profile, .. }) in parts.iter().enumerate() {
        for (context, rows) in profile.by_context().filter(|(context, _)| &*context.event == event) {
            let Context { host, recording, pid, tid, .. } = context;
            let [pid, tid] = [pid, tid].map(|id| id.unwrap_or(0).cast_unsigned());
            let threads = recordings.entry((&**host, &**recording)).or_default().entry(pid).or_default();
            threads.entry(tid).or_default().extend(rows.iter().map(|row| Item { part, row }));
        }
    }
    for items in recordings.values_mut().flat_map(BTreeMap::values_mut).flat_map(BTreeMap::values_mut) {
        items.sort_by_key(|item| item.row.time);
    }
    recordings
}

/// The median time between two samples of a thread, in nanoseconds.
fn usual_gap<'a>(recordings: impl Iterator<Item = &'a Processes<'a>>) -> u64 {
    let pairs = recordings.flat_map(BTreeMap::values).flat_map(BTreeMap::values).flat_map(|items| items.windows(2));
    let gap = |pair: &[Item<'_>]| Some(pair[1].row.time?.get() - pair[0].row.time?.get()).filter(|&gap| gap > 0);
    let mut gaps: Vec<u64> = pairs.filter_map(gap).collect();
    gaps.sort_unstable();
    gaps.get(gaps.len() / 2).copied().unwrap_or(1_000_000)
}
