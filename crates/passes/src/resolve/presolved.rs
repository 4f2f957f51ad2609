//! Locations that were resolved in an earlier run.
//!
//! A saved profile keeps names but no addresses. So that its stacks can go through the same walker and caches as
//! recorded ones, its locations are laid out in an address space of their own, one to an address.

use fastreport_units::RuntimeAddr;

use crate::model::Location;

#[derive(Default)]
pub(crate) struct Presolved(Vec<Location>);

impl Presolved {
    /// An address that has no location.
    pub const NOWHERE: RuntimeAddr = RuntimeAddr(u64::MAX);

    /// Gives a location the next address.
    pub fn add(&mut self, location: Location) -> RuntimeAddr {
        self.0.push(location);
        RuntimeAddr(self.0.len() as u64 - 1)
    }

    pub fn at(&self, address: RuntimeAddr) -> Location {
        usize::try_from(address.0).ok().and_then(|index| self.0.get(index)).copied().unwrap_or(Location::NOWHERE)
    }
}
