//! What the flags of a batch come to, and the stamp that tells whether a report was made under the same ones.

use fastreport_analysis::Query;
use fastreport_analysis::table::{Column, Columns, Key, TableQuery};
use fastreport_batch::{Input, Stamp};
use fastreport_output::report::Style;
use fastreport_passes::recording::Recording;
use fastreport_passes::session::Session;
use fastreport_profile::Detail;

use crate::args::batch::{BatchArgs, Kept};
use crate::args::output::Format;
use crate::failure::Failure;
use crate::input;

pub struct Settings {
    pub table: TableQuery,
    /// Each input completes it.
    pub query: Query,
    pub style: Style,
    pub formats: Vec<Format>,
    /// Without recordings and tasks, a merged profile grows with the code that ran, not with the number of inputs.
    pub merged_detail: Detail,
    pub stamp: Stamp,
}

impl Settings {
    pub fn new(args: &BatchArgs) -> Result<Self, Failure> {
        let query = args.checks.widen(args.select.query(args.dsos.as_deref(), &args.names)?);
        let table = args.rows.table(&args.layout, &args.names)?;
        let style = args.layout.style(&args.rows, &args.select, false)?;
        let formats = with(&args.format, Format::Parquet);
        if let Some(feature) = formats.iter().find_map(|format| format.missing_feature()) {
            return Err(Failure::Usage(format!("this batch needs a build with the cargo feature `{feature}`")));
        }
        if args.output.as_os_str() == "-" {
            return Err(Failure::Usage("a batch writes a folder, not standard output; give -o OUT".into()));
        }

        let columns = [&table.sort, &table.fields].into_iter().flat_map(Columns::listed);
        let keys: Vec<_> = columns.filter_map(Column::key).chain(&table.split_by).collect();
        let keeps = |kept, key| args.keep.contains(&kept) || keys.contains(&&key);
        let origins = keeps(Kept::Recording, Key::Recording);
        let merged_detail = Detail {
            origins,
            activity: origins,
            tasks: keeps(Kept::Pid, Key::Thread) || keeps(Kept::Pid, Key::Process),
            cpus: keeps(Kept::Cpu, Key::Cpu),
            ..Detail::SAVED
        };

        // Debug text follows these types as they grow, where a list of fields would fall behind.
        let names = &args.names;
        let version = env!("CARGO_PKG_VERSION");
        let text = format!("{:?}", (version, &table, &query, &style, &formats, &args.select, names, &args.checks));
        let given = [&names.kallsyms, &names.vmlinux].into_iter().flatten().chain(&names.buildid_dir);
        // The files of /proc have no size, and times that say nothing.
        let files = given.filter_map(|path| path.metadata().ok()).filter(|file| file.is_file() && file.len() > 0);
        let stamp = files.fold(Stamp::of(text), |stamp, file| stamp.with_file(&file));
        Ok(Self { table, query, style, formats, merged_detail, stamp })
    }

    /// Refuses flags that suit none of the inputs, such as a mistyped key, before they cost the reports that are there.
    pub fn check(&self, args: &BatchArgs, session: &Session, inputs: &[Input]) -> Result<(), Failure> {
        let suit = |recordings: &[Recording]| {
            self.table.clone().resolve(recordings, &args.select.fit(&self.query, recordings)?)?;
            Ok::<_, Failure>(())
        };
        // Most flags need nothing of a recording.
        if suit(&[]).is_ok() {
            return Ok(());
        }
        let mut verdict = Ok(());
        let open = |input: &Input| input::open(&session.with_new_catalog(), &args.folder.join(&input.path)).ok();
        for recording in inputs.iter().filter_map(open) {
            match suit(&[recording]) {
                Ok(()) => return Ok(()),
                refusal => verdict = verdict.and(refusal),
            }
        }
        verdict
    }

    pub fn merged_stamp(&self) -> Stamp {
        self.stamp.with(format!("{:?}", self.merged_detail))
    }

    pub fn merged_formats(&self) -> Vec<Format> {
        with(&self.formats, Format::Html)
    }

    /// The saved profiles hold only the samples and frames that were chosen, so nothing is chosen again.
    pub fn merged_query(args: &BatchArgs) -> Query {
        Query { max_stack: Query::default().max_stack.max(args.select.max_stack.into()), ..Query::default() }
    }
}

/// Each format once, in a fixed order.
fn with(formats: &[Format], more: Format) -> Vec<Format> {
    let mut formats = [formats, &[more]].concat();
    formats.sort_by_key(|format| format.ending());
    formats.dedup();
    formats
}
