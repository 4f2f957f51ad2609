//! From an address to a name: the frozen machine that all workers share, and each worker's exact caches of it.

mod cached_mapping;
mod frame_cache;
mod function_code;
mod image_code;
mod jit_unwind;
mod locator;
mod machine;
mod moved_text;
mod objects;
mod presolved;
mod ranges;
mod target;

pub use self::frame_cache::FrameCache;
pub(crate) use self::frame_cache::{Scope, Tag};
pub(crate) use self::image_code::ImageCode;
pub(crate) use self::jit_unwind::JitUnwindData;
pub use self::locator::{Locator, MappedCode, TaskContext, look_up_code};
pub(crate) use self::machine::Resolution;
pub use self::machine::{CgroupNamespace, Machine};
pub use self::objects::{Addressing, Names, Object};
pub(crate) use self::objects::{LISTED_SHIFT, Listed};
pub(crate) use self::presolved::Presolved;
