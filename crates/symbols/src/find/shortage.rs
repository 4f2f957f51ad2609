//! Opening files when descriptors or memory run short.

use std::io;
use std::sync::RwLock;

/// Those who are reading through [`alone_if_need_be`].
static READERS: RwLock<()> = RwLock::new(());

/// Its other callers may hold the last descriptors. Then it waits until they are done, and calls `read` again.
/// `read` must not call this function, or it can deadlock.
pub(super) fn alone_if_need_be<V>(read: impl Fn() -> io::Result<V>) -> io::Result<V> {
    read_among(&READERS, read)
}

fn read_among<V>(readers: &RwLock<()>, read: impl Fn() -> io::Result<V>) -> io::Result<V> {
    let beside_others = readers.read();
    let outcome = read();
    drop(beside_others);
    if !outcome.as_ref().is_err_and(is_shortage) {
        return outcome;
    }
    let _alone = readers.write();
    read()
}

pub(super) fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

#[test]
fn threads_that_have_one_descriptor_between_them_all_get_to_read() {
    let readers = RwLock::new(());
    let descriptor = std::sync::Mutex::new(());
    let all_have_tried = std::sync::Barrier::new(4);
    let reader = || {
        let first_try = std::sync::Once::new();
        read_among(&readers, || {
            let open = descriptor.try_lock();
            first_try.call_once(|| _ = all_have_tried.wait());
            open.map(drop).map_err(|_| io::Error::from_raw_os_error(libc::EMFILE))
        })
    };
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| reader().unwrap())));
}
