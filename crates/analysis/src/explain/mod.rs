//! The history behind one attribution.
//!
//! The image does not remember which record made what, since that would cost memory in every run. So the records are
//! read once more here, and matched with the image's answer.

mod history;
mod hits;

use fastreport_format::CpuMode;
use fastreport_image::{Mapping, MappingId, MapsSnapshot};
use fastreport_passes::model::{Attribution, Error, Frame, Location, ModuleId, TextId, Unknown};
use fastreport_passes::pass2::why_unresolved;
use fastreport_passes::recording::{NameSource, Recording};
use fastreport_passes::resolve::{Locator, Machine, TaskContext};
use fastreport_profile::Unresolved;
use fastreport_units::{Moment, Pid, RuntimeAddr, Span, TaskIds};

pub use self::history::{Role, Step};
pub use self::hits::{Hit, Occurrence, Question};

pub struct Explanation {
    /// Whether moments are times. Otherwise they are positions in the files.
    pub is_timed: bool,
    pub asked: Occurrence,
    /// Whether a sample was taken then, as opposed to the address merely being looked up.
    pub is_sampled: bool,
    pub comm: TextId,
    pub location: Location,
    pub mapping: Option<Mapping>,
    pub source: NameSource,
    pub unresolved: Option<Unresolved>,
    /// Both in order of time.
    pub steps: Vec<Step>,
    pub hits: Vec<Hit>,
}

impl Explanation {
    /// `None` if the recording knows nothing of the process.
    pub fn new(recording: &Recording, question: Question) -> Result<Option<Self>, Error> {
        let machine = &recording.machine;
        let (sampled, hits) = hits::find(recording, question)?;
        let Some(asked) = sampled.map(|hit| hit.first).or_else(|| unsampled(machine, question, &hits)) else {
            return Ok(None);
        };
        let mut locator = Locator::new(machine);
        let context = *locator.task_context(asked.ids, asked.moment);
        let location = sampled.map_or_else(|| locate(&mut locator, &context, question.address), |hit| hit.location);

        let spaces = &machine.image.spaces;
        let address = location.frame.lookup_address();
        let in_kernel = location.frame.mode == CpuMode::Kernel;
        let found = spaces.find(if in_kernel { context.spaces.kernel } else { context.spaces.user }, address);
        let mapping_of = |id: Option<MappingId>| {
            if location.module == ModuleId::UNKNOWN { None } else { id.map(|id| *spaces.mapping(id)) }
        };
        let mapping = mapping_of(found.mapping);
        let steps = history::of(recording, address, asked, in_kernel, mapping, mapping_of(found.beneath))?;
        Ok(Some(Self {
            is_timed: machine.has_times(),
            asked,
            is_sampled: sampled.is_some(),
            comm: context.comm,
            location,
            mapping,
            source: recording.name_source(location.object),
            unresolved: unresolved(recording, &location),
            steps,
            hits,
        }))
    }
}

/// The task and the moment to look an address up in, where no sample has it.
fn unsampled(machine: &Machine, question: Question, hits: &[Hit]) -> Option<Occurrence> {
    let moment = question.times.map_or(Moment::END, |times| Moment::at(times.first).min(Moment::END));
    let uses = || machine.image.tasks.all().iter().filter(|task| task.ids.tid == question.tid);
    let task = uses().rfind(|task| task.born <= moment).or_else(|| uses().next());
    let as_process = Pid::new(question.tid.raw());
    let has_mappings =
        machine.image.spaces.process_at(as_process, Moment::END, &mut { Span::ALL }) != MapsSnapshot::EMPTY;
    let pid = task
        .map(|task| task.ids.pid)
        .or(has_mappings.then_some(as_process))
        .or(hits.first().map(|hit| hit.first.ids.pid))?;
    Some(Occurrence { moment, ids: TaskIds { pid, tid: question.tid } })
}

fn locate(locator: &mut Locator<'_>, context: &TaskContext, address: RuntimeAddr) -> Location {
    let user = locator.locate_in(context.spaces.user.in_user_mode(), Frame::exact(address, CpuMode::User));
    let kernel = locator.locate_in(context.spaces.kernel, Frame::exact(address, CpuMode::Kernel));
    let is_kernels = kernel.module != ModuleId::UNKNOWN || address.is_in_upper_half();
    if user.module == ModuleId::UNKNOWN && is_kernels { kernel } else { user }
}

fn unresolved(recording: &Recording, location: &Location) -> Option<Unresolved> {
    let Attribution::Unresolved(why) = location.attribution else { return None };
    let mut unresolved = why_unresolved(recording, location.object, why);
    // Unless records were lost, the advice for an address without a mapping is to ask for this explanation.
    if why == Unknown::NoMapping && recording.trust.lost_records == 0 && recording.trust.damage.is_empty() {
        unresolved.remedy.clear();
    }
    Some(unresolved)
}
