//! An object as it is mapped somewhere.

use fastreport_image::{Mapping, ObjectId};
use fastreport_units::Bias;

use super::objects::{Addressing, Object};

#[derive(Clone, Copy)]
pub(super) struct Target {
    pub object: ObjectId,
    bias: Bias,
}

impl Target {
    pub const UNMAPPED: Self = Self::absolute(ObjectId::UNMAPPED);

    pub fn of(mapping: &Mapping) -> Self {
        Self { object: mapping.object, bias: mapping.bias() }
    }

    /// An object that goes by run-time addresses.
    pub const fn absolute(object: ObjectId) -> Self {
        Self { object, bias: Bias::ZERO }
    }

    pub fn is_mapped(self) -> bool {
        self.object != ObjectId::UNMAPPED
    }

    /// Gives the number that the symbol at an address is found by.
    #[inline(always)]
    pub fn lookup_bias(self, object: &Object) -> Bias {
        if object.addressing == Addressing::File { self.bias } else { Bias::ZERO }
    }

    /// Gives the number that is shown for an address.
    #[inline(always)]
    pub fn shown_bias(self, object: &Object) -> Bias {
        if object.addressing == Addressing::Absolute { Bias::ZERO } else { self.bias }
    }
}
