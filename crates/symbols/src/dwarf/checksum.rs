//! The MD5 of a source file, which DWARF 5 can hold.

use fastreport_units::ElfAddr;

use super::lines::Lines;
use super::{DebugInfo, Index};

impl DebugInfo {
    /// That of the file at `path`, as the unit with the code at `address` has it.
    pub fn checksum(&self, address: ElfAddr, path: &[u8]) -> Option<[u8; 16]> {
        self.0.with_dependent(|_, index| index.checksum(address.0, path))
    }
}

impl Index<'_> {
    fn checksum(&self, address: u64, path: &[u8]) -> Option<[u8; 16]> {
        let unit = self.main.get(self.listed.find(address).or_else(|| self.unlisted.get()?.find(address))?)?;
        let plain = unit.plain.unit_ref(&self.main.dwarf);
        let header = unit.plain.line_program.as_ref()?.header();
        if !header.file_has_md5() {
            return None;
        }
        let lines = unit.lines.get_or_init(|| Lines::read(plain, &self.code));
        let named =
            (0..).zip(header.file_names()).filter(|&(file, _)| lines.path(plain, file).as_deref() == Some(path));
        // An assembler fills in zeros for the files that it was given no checksum of.
        named.map(|(_, entry)| *entry.md5()).find(|checksum| *checksum != [0; 16])
    }
}
