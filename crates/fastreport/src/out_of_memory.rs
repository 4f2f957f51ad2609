//! Ending with one line and status 1 when memory runs out, where Rust would abort with a core dump.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const MESSAGE: &[u8] =
    b"fastreport: out of memory; try fewer threads (-j), fewer sort keys, or a part of the recording (--time)\n";

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: each call goes to the system's allocator unchanged, and its result is returned unchanged or never.
#[expect(unsafe_code, reason = "the edge to the C library's allocator")]
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller has made the same promises.
        or_exit(unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller has made the same promises.
        or_exit(unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller has made the same promises.
        or_exit(unsafe { System.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller has made the same promises.
        unsafe { System.dealloc(block, layout) }
    }
}

#[inline(always)]
fn or_exit(block: *mut u8) -> *mut u8 {
    if block.is_null() { exit() } else { block }
}

/// Allocates nothing and takes no lock. Of several threads that get here, the first speaks.
#[cold]
fn exit() -> ! {
    static SAID: AtomicBool = AtomicBool::new(false);
    while SAID.swap(true, Relaxed) {
        std::thread::sleep(std::time::Duration::MAX);
    }
    _ = rustix::io::write(std::io::stderr(), MESSAGE);
    signal_hook::low_level::exit(1)
}
