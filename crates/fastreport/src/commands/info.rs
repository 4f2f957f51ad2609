//! `fastreport info`.

use fastreport_analysis::census::Census;
use fastreport_output::info::Info;

use super::print_timings;
use crate::args::trust::{InfoArgs, InfoFormat};
use crate::failure::{Failure, outlive_reader};
use crate::terminal::with_progress;
use crate::warnings::warn_of;
use crate::{destination, input, perf_config};

pub fn run(args: &InfoArgs) -> Result<(), Failure> {
    let path = args.input.path();
    destination::check(args.output().into_iter(), std::slice::from_ref(&path))?;
    let session = args.run.start(args.names.options()?)?;
    let read = || {
        let recording = input::open(&session, &path)?;
        Ok::<_, Failure>(Info::new(&recording, Census::of(&recording)?).with_configuration(&perf_config::files()))
    };
    let info = with_progress(&session.progress, false, read)?;
    warn_of(&info.trust, false);
    outlive_reader(destination::write(args.output(), !args.run.no_pager, |out| match args.format() {
        InfoFormat::Text => info.write_text(out),
        InfoFormat::Json => info.write_json(out),
    }))?;
    print_timings(&session, &args.run);
    args.checks.judge(&info.trust, info.trust.samples)
}
