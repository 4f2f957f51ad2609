//! Ending with one line and status 1 when memory runs out, where Rust would abort with a core dump.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const MESSAGE: &[u8] =
    b"fastreport: out of memory; try fewer threads (-j), fewer sort keys, or a part of the recording (--time)\n";

/// Allocates nothing and takes no lock. Of several threads that get here, the first speaks.
#[cold]
pub fn exit() -> ! {
    static SAID: AtomicBool = AtomicBool::new(false);
    while SAID.swap(true, Relaxed) {
        std::thread::sleep(std::time::Duration::MAX);
    }
    _ = rustix::io::write(std::io::stderr(), MESSAGE);
    signal_hook::low_level::exit(1)
}
