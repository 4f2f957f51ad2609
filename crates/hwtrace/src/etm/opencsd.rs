//! The edge to OpenCSD.
//!
//! Decode trees share three things. The lists of trees and of error sources change only when a tree is made or
//! destroyed, which happens under [`LIBRARY`]. The error logger keeps the last error in unguarded memory, so it is
//! set to ignore everything before the first tree exists. The instruction decoder has no state. All else belongs to one
//! tree, so different trees may run on different threads.

#![expect(unsafe_code, reason = "OpenCSD is a C++ library")]

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::{Mutex, PoisonError};

use opencsd_sys as sys;

use fastreport_units::{Moment, RuntimeAddr, TaskIds};

use super::packets::{MAX_SPECULATION, SYNC};
use super::step::{Isa, Run, Step};
use crate::code::{Code, Fetcher, Region};
use crate::info::Unit;
use crate::sample::Flags;

/// Whether the library has been set up.
static LIBRARY: Mutex<bool> = Mutex::new(false);

/// No real code runs longer without a branch. A corrupt address would have the decoder walk a whole binary.
const LONGEST_RUN: u32 = 1 << 16;

/// Where the callbacks of one call put their results.
struct Session<'s, 'code> {
    code: &'s mut Fetcher<'code>,
    steps: &'s mut Vec<Step>,
    reads_left: u32,
}

struct NoCode;

impl Code for NoCode {
    fn region(&self, _: TaskIds, _: Moment, _: RuntimeAddr) -> Option<Region<'_>> {
        None
    }
}

/// Points to the [`Session`] during a call into the library.
type Slot = Cell<*mut c_void>;

/// A decoder for one unframed stream.
pub(super) struct Tree {
    handle: sys::dcd_tree_handle_t,
    /// From `Box::into_raw`. The library holds a copy.
    slot: *mut Slot,
}

// SAFETY: a tree has no thread-local state, and `&mut self` keeps its use to one thread at a time.
unsafe impl Send for Tree {}

impl Tree {
    /// `None` if OpenCSD cannot decode what a unit with these registers writes.
    pub fn new(unit: &Unit) -> Option<Self> {
        let mut is_set_up = LIBRARY.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the lock is held, and the logger is set up before any tree can use it.
        let handle = unsafe {
            if !std::mem::replace(&mut *is_set_up, true) {
                sys::ocsd_def_errlog_init(sys::_ocsd_err_severity_t_OCSD_ERR_SEV_NONE, 0);
            }
            sys::ocsd_create_dcd_tree(sys::_ocsd_dcd_tree_src_t_OCSD_TRC_SRC_SINGLE, 0)
        };
        if handle.is_null() {
            return None;
        }
        let tree = Self { handle, slot: Box::into_raw(Box::new(Cell::new(std::ptr::null_mut()))) };
        let context = tree.slot.cast_const().cast();
        let any_space = sys::_ocsd_mem_space_acc_t_OCSD_MEM_SPACE_ANY;
        // SAFETY: the lock is held, the handle is live, and the slot outlives the tree. The library's own cache is
        // turned off because it would keep code that the process has since replaced.
        let errors = unsafe {
            [
                create_decoder(handle, unit),
                sys::ocsd_dt_set_gen_elem_outfn(handle, Some(on_element), context),
                sys::ocsd_dt_add_callback_mem_acc(handle, 0, u64::MAX, any_space, Some(on_read), context),
                sys::ocsd_dt_set_mem_acc_cacheing(handle, 0, 0, 0),
            ]
        };
        drop(is_set_up);
        errors.iter().all(|&error| error == sys::_ocsd_err_t_OCSD_OK).then_some(tree)
    }

    /// Decodes screened packets. Returns false after an error from which only [`Self::reset`] recovers.
    pub fn decode(&mut self, packets: &[u8], code: &mut Fetcher<'_>, steps: &mut Vec<Step>) -> bool {
        self.call(sys::_ocsd_datapath_op_t_OCSD_OP_DATA, packets, code, steps)
    }

    /// Forgets everything, and waits for a synchronization.
    pub fn reset(&mut self) {
        // The library's reset keeps the current address, which damaged trace can then make use of. So that it is not
        // another piece's, this sets it: trace info, address 0 with a context, an atom and its commit.
        const TO_ZERO: [u8; 15] = [0x01, 0, 0x85, 0, 0, 0, 0, 0, 0, 0, 0, 0x30, 0xf7, 0x2d, 1];
        let code = &mut Fetcher::new(&NoCode);
        let steps = &mut Vec::new();
        self.call(sys::_ocsd_datapath_op_t_OCSD_OP_RESET, &[], code, steps);
        self.decode(&SYNC, code, steps);
        self.decode(&TO_ZERO, code, steps);
        self.call(sys::_ocsd_datapath_op_t_OCSD_OP_RESET, &[], code, steps);
    }

    fn call(
        &mut self,
        op: sys::ocsd_datapath_op_t,
        bytes: &[u8],
        code: &mut Fetcher<'_>,
        steps: &mut Vec<Step>,
    ) -> bool {
        let mut session = Session { code, steps, reads_left: LONGEST_RUN };
        let length = u32::try_from(bytes.len()).unwrap_or(u32::MAX);
        let mut used = 0;
        // SAFETY: the handle and slot are live, and the library calls back only within this call, while `session` is
        // borrowed by nothing else. It reads at most `length` bytes.
        let response = unsafe {
            (*self.slot).set((&raw mut session).cast());
            let response = sys::ocsd_dt_process_data(self.handle, op, 0, length, bytes.as_ptr(), &mut used);
            (*self.slot).set(std::ptr::null_mut());
            response
        };
        response < sys::_ocsd_datapath_resp_t_OCSD_RESP_WAIT && used as usize == bytes.len()
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        let _library = LIBRARY.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the lock is held, and neither pointer is used again.
        unsafe {
            sys::ocsd_destroy_dcd_tree(self.handle);
            drop(Box::from_raw(self.slot));
        }
    }
}

/// # Safety
/// The handle must be live and [`LIBRARY`] held.
unsafe fn create_decoder(handle: sys::dcd_tree_handle_t, unit: &Unit) -> sys::ocsd_err_t {
    let reg_idr0 = unit.idr0;
    let reg_idr1 = unit.idr1;
    let reg_idr2 = unit.idr2;
    let reg_idr8 = unit.idr8.min(MAX_SPECULATION);
    // An unframed stream has no use for its id, but the library wants a valid one.
    let reg_configr = unit.config;
    let reg_traceidr = 0x10;
    let core_prof = sys::_ocsd_core_profile_profile_CortexA;
    let create = |name: &[u8], config: *const c_void| {
        let flags = sys::OCSD_CREATE_FLG_FULL_DECODER as i32;
        // SAFETY: the name ends in NUL, and the configuration is of the kind that it names and is copied.
        unsafe { sys::ocsd_dt_create_decoder(handle, name.as_ptr().cast(), flags, config, &mut 0) }
    };
    if let Some(reg_devarch) = unit.architecture {
        let arch_ver = sys::_ocsd_arch_version_ARCH_AA64;
        let config = sys::ocsd_ete_cfg {
            reg_idr0,
            reg_idr1,
            reg_idr2,
            reg_idr8,
            reg_devarch,
            reg_configr,
            reg_traceidr,
            arch_ver,
            core_prof,
        };
        return create(sys::OCSD_BUILTIN_DCD_ETE, (&raw const config).cast());
    }
    // Pointer authentication's branches came with ETMv4.4 at the latest.
    let is_recent = unit.idr1 >> 4 & 0xf >= 4;
    let config = sys::ocsd_etmv4_cfg {
        reg_idr0,
        reg_idr1,
        reg_idr2,
        reg_idr8,
        reg_idr9: 0,
        reg_idr10: 0,
        reg_idr11: 0,
        reg_idr12: 0,
        reg_idr13: 0,
        reg_configr,
        reg_traceidr,
        arch_ver: if is_recent { sys::_ocsd_arch_version_ARCH_AA64 } else { sys::_ocsd_arch_version_ARCH_V8 },
        core_prof,
    };
    create(sys::OCSD_BUILTIN_DCD_ETMV4I, (&raw const config).cast())
}

/// # Safety
/// `context` must be a tree's slot, and the result must not outlive the callback.
unsafe fn session<'a>(context: *const c_void) -> Option<&'a mut Session<'a, 'a>> {
    // SAFETY: the slot is null, or points to a session that `Tree::call` has lent for the length of its call.
    unsafe { (*context.cast::<Slot>()).get().cast::<Session<'_, '_>>().as_mut() }
}

unsafe extern "C" fn on_read(
    context: *const c_void,
    address: u64,
    _space: sys::ocsd_mem_space_acc_t,
    wanted: u32,
    buffer: *mut u8,
) -> u32 {
    // SAFETY: the library passes the context that it was given.
    let Some(session) = (unsafe { session(context) }) else { return 0 };
    if wanted < 4 || session.reads_left == 0 {
        return 0;
    }
    session.reads_left -= 1;
    let Some(word) = session.code.read::<4>(RuntimeAddr(address)) else { return 0 };
    // SAFETY: the buffer has room for `wanted` bytes.
    unsafe { buffer.cast::<[u8; 4]>().write(word) };
    4
}

unsafe extern "C" fn on_element(
    context: *const c_void,
    _index: sys::ocsd_trc_index_t,
    _id: u8,
    element: *const sys::ocsd_generic_trace_elem,
) -> sys::ocsd_datapath_resp_t {
    // SAFETY: the library passes the context that it was given, and an element that lives through the callback.
    if let (Some(session), Some(element)) = unsafe { (session(context), element.as_ref()) } {
        session.reads_left = LONGEST_RUN;
        if let Some(step) = step(element) {
            session.steps.push(step);
        }
    }
    sys::_ocsd_datapath_resp_t_OCSD_RESP_CONT
}

#[inline]
fn step(element: &sys::ocsd_generic_trace_elem) -> Option<Step> {
    // SAFETY: both unions hold plain integers, and each kind of element sets the 32 bits that are read for it.
    let (bits, detail) =
        unsafe { (&element.__bindgen_anon_1.__bindgen_anon_1, || element.__bindgen_anon_2.num_instr_range) };
    Some(match element.elem_type {
        sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_INSTR_RANGE => {
            let count = detail();
            let size = element.en_addr.wrapping_sub(element.st_addr);
            if count == 0 || count >= LONGEST_RUN || size > 4 * u64::from(count) {
                return Some(Step::Corrupt);
            }
            let is_executed = bits.last_instr_exec() != 0;
            let last_size = bits.last_instr_sz() as u8;
            let flags = branch_flags(element, bits.last_instr_cond() != 0);
            let isa = match element.isa {
                sys::_ocsd_isa_ocsd_isa_thumb2 => Isa::Thumb,
                sys::_ocsd_isa_ocsd_isa_arm => Isa::Arm,
                _ => Isa::A64,
            };
            let is_taken = is_executed && flags != Flags::NONE;
            Step::Run(Run {
                start: RuntimeAddr(element.st_addr),
                size: size as u32,
                count,
                flags,
                last_size,
                is_taken,
                isa,
            })
        }
        sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_NO_SYNC => match detail() {
            sys::_unsync_info_t_UNSYNC_BAD_PACKET | sys::_unsync_info_t_UNSYNC_BAD_IMAGE => Step::Corrupt,
            _ => Step::Gap,
        },
        sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_TRACE_ON => Step::Gap,
        sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_ADDR_NACC => Step::Unreadable(RuntimeAddr(element.st_addr)),
        sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_EXCEPTION => Step::Exception(detail()),
        sys::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_EXCEPTION_RET => Step::ExceptionReturn,
        _ => return None,
    })
}

#[inline]
fn branch_flags(element: &sys::ocsd_generic_trace_elem, is_conditional: bool) -> Flags {
    let is_direct = element.last_i_type == sys::_ocsd_instr_type_OCSD_INSTR_BR;
    if !is_direct && element.last_i_type != sys::_ocsd_instr_type_OCSD_INSTR_BR_INDIRECT {
        return Flags::NONE;
    }
    match element.last_i_subtype {
        sys::_ocsd_instr_subtype_OCSD_S_INSTR_BR_LINK => Flags::BRANCH | Flags::CALL,
        sys::_ocsd_instr_subtype_OCSD_S_INSTR_NONE if is_direct && is_conditional => Flags::BRANCH | Flags::CONDITIONAL,
        sys::_ocsd_instr_subtype_OCSD_S_INSTR_NONE if is_direct => Flags::BRANCH,
        sys::_ocsd_instr_subtype_OCSD_S_INSTR_V8_ERET => Flags::BRANCH | Flags::RETURN | Flags::INTERRUPT,
        // Any other indirect branch may be a return, and perf calls it one.
        _ => Flags::BRANCH | Flags::RETURN,
    }
}
