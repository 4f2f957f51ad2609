//! How many samples each event and each object has.

use fastreport_image::ObjectId;
use fastreport_passes::model::{Error, ModuleId, Sample};
use fastreport_passes::pass2::{self, Sink};
use fastreport_passes::recording::Recording;
use fastreport_passes::resolve::Locator;
use fastreport_profile::Trust;
use foldhash::HashMap;

use crate::query::Query;

#[derive(Default)]
pub struct Census {
    /// By the event's index. Those without samples are left out.
    pub events: HashMap<usize, u64>,
    pub modules: HashMap<ModuleId, ModuleCount>,
    pub trust: Trust,
}

#[derive(Clone, Copy)]
pub struct ModuleCount {
    pub samples: u64,
    /// One of the objects that stand for the module: one that gave a name, if there is any.
    pub object: ObjectId,
    is_named: bool,
}

impl Census {
    /// Resolves every sample and walks every stack.
    pub fn of(recording: &Recording) -> Result<Self, Error> {
        let (parts, trust) = pass2::run(recording, &Query::default().pass(true), Self::default)?;
        let mut census = Self { trust, ..Self::default() };
        for part in parts {
            part.events.into_iter().for_each(|(event, samples)| census.add_event(event, samples));
            part.modules.into_iter().for_each(|(module, count)| census.add_module(module, count));
        }
        Ok(census)
    }

    fn add_module(&mut self, module: ModuleId, new: ModuleCount) {
        let known = self.modules.entry(module).or_insert(ModuleCount { samples: 0, ..new });
        *known = ModuleCount {
            samples: known.samples.saturating_add(new.samples),
            ..if known.is_named { *known } else { new }
        };
    }

    fn add_event(&mut self, event: usize, samples: u64) {
        let sum = self.events.entry(event).or_default();
        *sum = sum.saturating_add(samples);
    }
}

impl Sink for Census {
    fn sample(&mut self, sample: &Sample<'_>, _: &mut Locator<'_>) {
        let location = &sample.location;
        self.add_event(sample.event.index, sample.count);
        self.add_module(
            location.module,
            ModuleCount { samples: sample.count, object: location.object, is_named: location.function.is_some() },
        );
    }
}
