//! Finding a kernel module's symbols: in the kernel's list, or else in its `.ko` file.

use std::path::PathBuf;

use fastreport_units::RuntimeAddr;

use super::kernel::{Kernel, ListSource};
use super::{Context, Files, Named, first_of};
use crate::build_id::BuildId;
use crate::bytes::as_path;
use crate::elf::Layout;
use crate::host;
use crate::kallsyms::page_of;
use crate::missing::{Missing, Reason};
use crate::request::Request;
use crate::table::Shift;

const SUPPLY_MODULE: &str = "pass a copy of the recording machine's /proc/kallsyms to --kallsyms, or supply the module with --symfs or --buildid-dir";

pub(crate) fn listed(
    context: &Context,
    name: &[u8],
    build_id: Option<BuildId>,
    start: RuntimeAddr,
    kernel: &Request,
) -> Result<Named, Missing> {
    let kernel = Kernel::new(context, kernel);
    let others = if context.options().kallsyms.is_some() {
        &[][..]
    } else {
        &[ListSource::Running, ListSource::Cached, ListSource::Bundled]
    };
    first_of(ListSource::Given, others.iter().copied(), |source| {
        let list = kernel.list(source)?;
        let refuse =
            |reason, cause| Missing::new(reason, &list.path, format!("{} {cause}", name.escape_ascii()), SUPPLY_MODULE);
        let module = list.symbols.module(name).ok_or_else(|| refuse(Reason::NoFile, "is not listed"))?;
        let is_running = source == ListSource::Running;
        let loaded = is_running.then(|| host::module_build_id(name)).flatten();
        let is_same_build = build_id.zip(loaded).map(|(recorded, loaded)| recorded == loaded);
        let shift = match (is_same_build, is_running.then(|| host::module_address(name)).flatten()) {
            (Some(false), _) => return Err(refuse(Reason::Mismatch, "is not the build that was recorded")),
            // Some architectures record the start of the code rather than that of the module.
            (_, address) if address == Some(start) || module.base == Some(page_of(start)) => Shift::NONE,
            (Some(true), Some(address)) if start != RuntimeAddr(0) => Shift(start.offset_from(address)),
            // A list that the user vouches for, from the recorded boot, needs no further proof.
            _ if source == ListSource::Given && list.shift == Shift::NONE => Shift::NONE,
            _ => return Err(refuse(Reason::Mismatch, "was loaded at another address during the recording")),
        };
        Ok(Named::from_list(module.table.shifted(shift), &list.path, list.bundled.clone()))
    })
}

pub(crate) fn files(
    context: &Context,
    path: &[u8],
    build_id: Option<BuildId>,
    start: RuntimeAddr,
    kernel: &Request,
) -> Result<Files, Missing> {
    const COMPRESSED: [&str; 3] = ["xz", "zst", "gz"];
    let path = as_path(path);
    let is_compressed = COMPRESSED.iter().any(|&suffix| path.extension().is_some_and(|own| own == suffix));
    let plain = if is_compressed { path.with_extension("") } else { path.to_owned() };
    let variants = COMPRESSED.map(|suffix| plain.with_added_extension(suffix)).into_iter().chain([plain.clone()]);
    let open = |path: PathBuf| match build_id {
        Some(id) => context.open_build(&context.rooted(path), id, SUPPLY_MODULE),
        None if context.options().symfs.is_some() || Kernel::new(context, kernel).is_running() => {
            context.open_on_trust(&context.rooted(path), SUPPLY_MODULE)
        }
        None => Err(Missing::new(Reason::NoFile, &path, "has no recorded build id to find it by", SUPPLY_MODULE)),
    };
    let at_path = first_of(path.to_owned(), variants, open);
    let found = build_id.and_then(|id| Files::best_of_build(context, id, at_path.clone())).map_or(at_path, Ok)?;
    if !found.elf.is_relocatable {
        return Err(Missing::new(Reason::Unreadable, &found.path, "not a kernel module", SUPPLY_MODULE));
    }
    let layout = Layout::of_module(&found.elf);
    Ok(Files::new(found, &plain, layout, Shift(start.0)))
}
