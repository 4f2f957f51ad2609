//! Finding out which files a recording's names come from.

use fastreport_format::field;
use fastreport_passes::model::{Error, Sample};
use fastreport_passes::pass2::{self, Pass, Sink};
use fastreport_passes::recording::Recording;
use fastreport_passes::resolve::Locator;
use fastreport_profile::Trust;

/// Makes the session's store find every file that a view of `recording` could need.
pub fn find_all_files(recording: &Recording) -> Result<Trust, Error> {
    let pass = Pass { stacks: true, max_stack: u16::MAX.into(), ..Pass::default() };
    Ok(pass2::run(recording, &pass, || EveryAddress)?.1)
}

/// Looks up every address of a sample, which makes its object find its files.
struct EveryAddress;

impl Sink for EveryAddress {
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        locator.may_have_inline_stack(&sample.location);
        for frame in sample.stack.frames() {
            let location = locator.locate(sample, frame);
            locator.may_have_inline_stack(&location);
        }
        for branch in sample.extras.branches.iter() {
            locator.locate_in_either_mode(sample, branch.from);
            locator.locate_in_either_mode(sample, branch.to);
        }
        if sample.event.attr.samples(field::ADDR) {
            locator.locate_in_either_mode(sample, sample.addr);
        }
    }
}
