//! The C library's allocator, with large blocks on huge pages. Those hold the tables that are read at random, and
//! otherwise a tenth of the time can go to page faults and TLB misses.

#![expect(unsafe_code, reason = "the edge to the C library's allocator")]

use std::alloc::{GlobalAlloc, Layout, System};

use crate::out_of_memory;

/// A smaller block would waste too much of its last huge page.
const LEAST_HUGE_BYTES: usize = 4 << 20;

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

/// Has each block of a megabyte mapped by itself, so that it grows without a copy and goes back to the system when it is
/// freed. glibc would move them into its heaps once the first was freed. Call it before any thread is started.
pub fn configure() {
    #[cfg(target_env = "gnu")]
    // SAFETY: no other thread is in the allocator.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
    }
}

// SAFETY: each call goes to the system's allocator unchanged, and its result is returned unchanged or never.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller has made the same promises.
        checked(unsafe { System.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller has made the same promises.
        checked(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller has made the same promises.
        checked(unsafe { System.realloc(block, layout, size) }, size)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller has made the same promises.
        unsafe { System.dealloc(block, layout) }
    }
}

#[inline(always)]
fn checked(block: *mut u8, size: usize) -> *mut u8 {
    if block.is_null() {
        out_of_memory::exit();
    }
    if size >= LEAST_HUGE_BYTES {
        ask_for_huge_pages(block, size);
    }
    block
}

/// For all pages that the block touches: a mapping whose parts differ could not be grown.
#[cold]
fn ask_for_huge_pages(block: *mut u8, size: usize) {
    // SAFETY: it only reads a setting.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let before = block.addr() % page_bytes;
    // SAFETY: this advice changes nothing that the program can see.
    unsafe { libc::madvise(block.wrapping_sub(before).cast(), before + size, libc::MADV_HUGEPAGE) };
}
