//! Tuning glibc's heaps, which hold the blocks that [`allocator`](crate::allocator) does not map. Other C libraries are
//! left as they are.

use fastreport_parallel::worker_share;
use rustix::process::{Resource, getrlimit};

/// Smaller blocks lie in the heaps, and so do larger ones that fit into a heap's free room.
const LEAST_MAPPED_BYTES: usize = 1 << 20;
/// A heap without room grows by calls that lock the whole address space. Room takes no memory until it is touched.
const FIRST_ROOM_BYTES: usize = 16 << 20;
/// The free room that all heaps together keep, and the least and the most for each.
const ALL_KEPT_BYTES: usize = 64 << 20;
const LEAST_KEPT_BYTES: usize = 1 << 20;
const MOST_KEPT_BYTES: usize = 4 << 20;
/// The main one, and those that start the workers or read symbols ahead.
const OTHER_THREADS: usize = 8;

enum Setting {
    /// From this size a block is mapped by itself, and goes back to the system when it is freed.
    LeastMapped,
    /// The free room that a heap starts with, and that trimming leaves it.
    Room,
    /// A heap with more free room is trimmed.
    MostFree,
    MostHeaps,
}

/// Call it before any thread is started.
pub fn configure() {
    // glibc would raise it once the first such block was freed.
    set(Setting::LeastMapped, LEAST_MAPPED_BYTES);
    set(Setting::MostFree, MOST_KEPT_BYTES);
    set_room(FIRST_ROOM_BYTES);
}

/// Allows a heap for each worker, where glibc would go by the CPUs. With few of those, workers would queue for their
/// heaps. With many, the threads that print would get new heaps while those of the idle workers have room.
pub fn expect_workers(workers: usize) {
    // Each takes 64 MB of addresses.
    if !is_limited(Resource::As) && std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        set(Setting::MostHeaps, workers + OTHER_THREADS);
    }
}

/// Once each worker has its heap.
pub fn keep_less_room() {
    let kept = worker_share(ALL_KEPT_BYTES, LEAST_KEPT_BYTES..=MOST_KEPT_BYTES);
    set(Setting::MostFree, kept);
    set_room(kept);
}

fn set_room(bytes: usize) {
    // `ulimit -d` counts room that is never touched.
    if !is_limited(Resource::Data) {
        set(Setting::Room, bytes);
    }
}

fn is_limited(resource: Resource) -> bool {
    getrlimit(resource).current.is_some()
}

#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "the edge to the C library's allocator")]
fn set(setting: Setting, value: usize) {
    let parameter = match setting {
        Setting::LeastMapped => libc::M_MMAP_THRESHOLD,
        Setting::Room => libc::M_TOP_PAD,
        Setting::MostFree => libc::M_TRIM_THRESHOLD,
        Setting::MostHeaps => libc::M_ARENA_MAX,
    };
    // SAFETY: it takes only numbers, and stores one under the main heap's lock. A thread that is allocating meanwhile
    // sees the old one or the new, as it does when glibc adjusts its thresholds by itself.
    unsafe { libc::mallopt(parameter, value as libc::c_int) };
}

#[cfg(not(target_env = "gnu"))]
fn set(_: Setting, _: usize) {}
