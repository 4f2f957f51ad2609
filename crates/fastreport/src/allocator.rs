//! The C library's allocator, but for large blocks, which are mapped so that they can have huge pages. Those hold the
//! tables that are read at random, and otherwise a tenth of the time can go to page faults and TLB misses.

#![expect(unsafe_code, reason = "the edge to the C library's allocator, and to mmap")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::out_of_memory;

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// Before so large a block is taken, glibc's heaps give back their free pages. One small block can pin many megabytes.
#[cfg(target_env = "gnu")]
const TRIMMING_BYTES: usize = 40 << 20;
const LEAST_PAGE_BYTES: usize = 4 << 10;
/// A block asks for huge pages if it has this much for each worker, or if it has that much in all.
const HUGE_BYTES_PER_WORKER: usize = 1 << 20;
const ALWAYS_HUGE_BYTES: usize = 8 << 20;

static LEAST_HUGE_BYTES: AtomicUsize = AtomicUsize::new(HUGE_PAGE_BYTES);

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

/// Many workers take the small pages of a block side by side, but would all wait for the same huge one to be cleared.
pub fn expect_workers(workers: usize) {
    LEAST_HUGE_BYTES.store(ALWAYS_HUGE_BYTES.min(workers * HUGE_BYTES_PER_WORKER), Relaxed);
}

fn is_large(size: usize, align: usize) -> bool {
    size >= HUGE_PAGE_BYTES && align <= LEAST_PAGE_BYTES
}

// SAFETY: a block's layout tells whether it is the system allocator's or a mapping of its own, which is aligned to a
// page and starts as zeros. Each is given back the way it came.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if is_large(layout.size(), layout.align()) {
            return checked(map(layout.size()));
        }
        // SAFETY: the caller has made the same promises.
        checked(unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if is_large(layout.size(), layout.align()) {
            return checked(map(layout.size()));
        }
        // SAFETY: the caller has made the same promises.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller has made the same promises.
        checked(unsafe {
            if is_large(layout.size().max(size), layout.align()) {
                resize_large(block, layout, size)
            } else if layout.size() < size {
                // glibc would grow it in the heap that it came from, and copy it under that heap's lock. All shards of
                // a table start in one.
                copy(block, layout, size)
            } else {
                System.realloc(block, layout, size)
            }
        })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller has made the same promises.
        unsafe {
            if is_large(layout.size(), layout.align()) {
                libc::munmap(block.cast(), layout.size());
            } else {
                System.dealloc(block, layout);
            }
        }
    }
}

#[inline(always)]
fn checked(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        out_of_memory::exit();
    }
    block
}

#[cold]
fn map(size: usize) -> *mut u8 {
    #[cfg(target_env = "gnu")]
    if size >= TRIMMING_BYTES {
        // SAFETY: it takes only a number, and any thread may call it.
        unsafe { libc::malloc_trim(0) };
    }
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the mapping is new.
    unsafe {
        aligned(size, |room| libc::mmap(ptr::null_mut(), room, access, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0))
    }
}

/// # Safety
/// As for [`GlobalAlloc::realloc`].
#[cold]
unsafe fn resize_large(block: *mut u8, old: Layout, size: usize) -> *mut u8 {
    // SAFETY: the caller owns the block.
    unsafe {
        if is_large(old.size().min(size), old.align()) {
            aligned(size, |room| libc::mremap(block.cast(), old.size(), room, libc::MREMAP_MAYMOVE))
        } else {
            copy(block, old, size)
        }
    }
}

/// Resizes a block by moving it to a new one.
///
/// # Safety
/// As for [`GlobalAlloc::realloc`].
unsafe fn copy(block: *mut u8, old: Layout, size: usize) -> *mut u8 {
    // SAFETY: the caller owns the block, and has promised that the new size makes a layout.
    unsafe {
        let new = ALLOCATOR.alloc(Layout::from_size_align_unchecked(size, old.align()));
        ptr::copy_nonoverlapping(block, new, old.size().min(size));
        ALLOCATOR.dealloc(block, old);
        new
    }
}

/// Recent kernels align a mapping to huge pages if its length is a multiple of them. So that is asked for, and the rest
/// is cut off again, which leaves the end of the block on small pages and wastes none.
///
/// # Safety
/// `map` must return a mapping of the length that it is given, to which nothing else refers, or else `MAP_FAILED`.
unsafe fn aligned(size: usize, map: impl FnOnce(usize) -> *mut libc::c_void) -> *mut u8 {
    let room = size.next_multiple_of(HUGE_PAGE_BYTES);
    let block = map(room);
    if block == libc::MAP_FAILED {
        return ptr::null_mut();
    }
    // SAFETY: it shrinks in place, by bytes that are not part of the block. The advice changes nothing that the program
    // can see.
    unsafe {
        libc::mremap(block, room, size, 0);
        if size >= LEAST_HUGE_BYTES.load(Relaxed) {
            libc::madvise(block, size, libc::MADV_HUGEPAGE);
        }
    }
    block.cast()
}

#[test]
fn a_block_keeps_its_bytes_as_it_grows_and_shrinks_past_a_huge_page() {
    let byte = |index: usize| (index % 251) as u8;
    let mut bytes = Vec::new();
    for pages in [0.1, 0.2, 0.6, 0.7, 1.0, 1.3, 4.0, 4.1, 1.2, 0.9, 2.5] {
        let length = (pages * HUGE_PAGE_BYTES as f64) as usize;
        bytes.truncate(length);
        bytes.shrink_to_fit();
        bytes.reserve_exact(length - bytes.len());
        bytes.extend((bytes.len()..length).map(byte));
        assert!(bytes.iter().copied().eq((0..length).map(byte)), "{pages}");
    }
    drop(bytes);
    assert!(vec![0u8; 3 * HUGE_PAGE_BYTES].iter().all(|&byte| byte == 0));
}
