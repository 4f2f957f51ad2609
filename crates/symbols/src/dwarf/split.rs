//! Split DWARF: the binary keeps a skeleton of each unit, and the rest is in a `.dwo` or `.dwp` file.

use std::iter;
use std::path::PathBuf;

use gimli::{Dwarf, DwarfPackage, Unit};

use super::{Index, Reader, SplitFiles};
use crate::bytes::{Slice, as_path};
use crate::elf::Elf;

pub(super) struct SplitHalf<'a> {
    pub dwarf: Dwarf<Reader<'a>>,
    pub unit: Unit<Reader<'a>>,
    pub file: Slice,
}

pub(crate) struct SplitName {
    pub build_folder: PathBuf,
    pub name: PathBuf,
}

impl<'a> Index<'a> {
    pub(super) fn split_name(&self, skeleton: &Unit<Reader<'a>>) -> Option<SplitName> {
        skeleton.dwo_id?;
        let name = self.main.dwarf.attr_string(skeleton, skeleton.dwo_name().ok()??).ok()?;
        let folder = skeleton.comp_dir.map_or(&[][..], |folder| folder.slice());
        Some(SplitName { build_folder: as_path(folder).to_owned(), name: as_path(&name).to_owned() })
    }

    /// The other half of `skeleton`, from the first file that has a unit with its id.
    pub(super) fn split_half(&self, skeleton: &Unit<Reader<'a>>, files: &dyn SplitFiles) -> Option<SplitHalf<'a>> {
        let id = skeleton.dwo_id?;
        let parent = &*self.main.dwarf;
        let half_in = |dwarf: Dwarf<Reader<'a>>, file: &Slice| {
            let mut headers = dwarf.units();
            let mut units = iter::from_fn(|| headers.next().ok()?).filter_map(|header| dwarf.unit(header).ok());
            let mut unit = units.find(|unit| unit.dwo_id == Some(id))?;
            unit.copy_relocated_attributes(skeleton);
            Some(SplitHalf { dwarf, unit, file: file.clone() })
        };
        let packages =
            self.packages.get_or_init(|| files.packages().iter().filter_map(|file| self.package(file)).collect());
        packages.iter().find_map(|(package, file)| half_in(package.find_cu(id, parent).ok()??, file)).or_else(|| {
            let SplitName { build_folder, name } = self.split_name(skeleton)?;
            files.objects(&build_folder, &name).iter().find_map(|file| {
                let mut dwarf = Dwarf::load(|section| self.sections.read(file, section, true)).ok()?;
                dwarf.make_dwo(parent);
                half_in(dwarf, &file.bytes)
            })
        })
    }

    fn package(&self, file: &Elf) -> Option<(DwarfPackage<Reader<'a>>, Slice)> {
        let empty = Reader::new(&[], file.dwarf_endian());
        let package = DwarfPackage::load(|section| self.sections.read(file, section, true), empty).ok()?;
        Some((package, file.bytes.clone()))
    }
}
