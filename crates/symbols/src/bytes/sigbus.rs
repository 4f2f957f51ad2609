//! Surviving a mapped file that is cut short.
//!
//! Reading a page that a file no longer has raises SIGBUS. For a guarded range, the handler puts zeros in the file's
//! place and notes that it did. Any other SIGBUS goes to the handler that was there before.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{mem, ptr};

/// The handler may take no lock, so ranges are kept in slots that never move and are never freed.
static SLOTS: boxcar::Vec<Slot> = boxcar::Vec::new();
static FREE_SLOTS: Mutex<Vec<&'static Slot>> = Mutex::new(Vec::new());
static EARLIER_HANDLER: OnceLock<libc::sigaction> = OnceLock::new();

#[derive(Default)]
struct Slot {
    /// Zero while the slot is free. It is set last and cleared first.
    start: AtomicUsize,
    length: AtomicUsize,
    protection: AtomicI32,
    has_faulted: AtomicBool,
}

/// A mapping that reads as zeros from its first fault on.
pub(super) struct Guarded<M> {
    pub map: M,
    slot: &'static Slot,
}

impl<M: AsRef<[u8]>> Guarded<M> {
    /// `map` must own whole pages from its first byte on, which were mapped with `protection`.
    pub fn new(map: M, protection: c_int) -> Self {
        EARLIER_HANDLER.get_or_init(install);
        let free = FREE_SLOTS.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let slot = free.unwrap_or_else(|| &SLOTS[SLOTS.push(Slot::default())]);
        slot.has_faulted.store(false, SeqCst);
        slot.protection.store(protection, SeqCst);
        slot.length.store(map.as_ref().len(), SeqCst);
        slot.start.store(map.as_ref().as_ptr().expose_provenance(), SeqCst);
        Self { map, slot }
    }

    pub fn has_faulted(&self) -> bool {
        self.slot.has_faulted.load(SeqCst)
    }
}

/// This runs before `map` is dropped, so a slot never describes memory that has been unmapped.
impl<M> Drop for Guarded<M> {
    fn drop(&mut self) {
        self.slot.start.store(0, SeqCst);
        FREE_SLOTS.lock().unwrap_or_else(PoisonError::into_inner).push(self.slot);
    }
}

/// Returns the handler that it replaces.
fn install() -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, both pointers are valid, and the handler is async-signal-safe.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handle as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        let mut earlier = mem::zeroed();
        libc::sigaction(libc::SIGBUS, &action, &mut earlier);
        earlier
    }
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t` under SA_SIGINFO.
    let info = unsafe { &*info };
    let is_fault = info.si_code > 0;
    // SAFETY: a fault has an address.
    if is_fault && replace_with_zeros(unsafe { info.si_addr() }.addr()) {
        return;
    }
    // SAFETY: these calls are async-signal-safe. A fault comes again on return; a signal that was sent does not.
    unsafe {
        match EARLIER_HANDLER.get() {
            Some(earlier) => _ = libc::sigaction(signal, earlier, ptr::null_mut()),
            None => _ = libc::signal(signal, libc::SIG_DFL),
        }
        if !is_fault {
            libc::raise(signal);
        }
    }
}

/// False if no guarded range holds `address`.
fn replace_with_zeros(address: usize) -> bool {
    for (_, slot) in &SLOTS {
        let start = slot.start.load(SeqCst);
        let length = slot.length.load(SeqCst);
        // Another thread may have reused the slot between the two loads.
        if start == 0 || address.wrapping_sub(start) >= length || slot.start.load(SeqCst) != start {
            continue;
        }
        slot.has_faulted.store(true, SeqCst);
        let place = ptr::with_exposed_provenance_mut(start);
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the faulting thread borrows this mapping, so it is still there, and its owner unmaps what replaces it.
        return unsafe { libc::mmap(place, length, slot.protection.load(SeqCst), flags, -1, 0) } != libc::MAP_FAILED;
    }
    false
}
