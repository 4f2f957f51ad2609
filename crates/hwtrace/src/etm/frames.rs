//! The CoreSight formatter's 16-byte frames, in which the sources that share a sink are interleaved.
//!
//! In each of the first 15 bytes, an even one is either data or, with bit 0 set, a change of source; an odd one is
//! data. The last byte has a bit for each even one: the data's true bit 0, or that the change waits one byte.

pub(super) const FRAME: usize = 16;
/// What the kernel writes where it knows that data was lost.
const BARRIER: [u8; 4] = [0xff, 0xff, 0xff, 0x7f];
/// The id of padding, and of data whose source is not yet known.
pub(super) const NOBODY: u8 = 0;

pub(super) fn is_barrier(frame: &[u8; FRAME]) -> bool {
    frame.as_chunks::<4>().0 == [BARRIER; 4]
}

/// Hands over a frame's bytes in runs, each with its source. `id` is the source in force.
#[inline]
pub(super) fn unpack(frame: &[u8; FRAME], id: &mut u8, mut take: impl FnMut(u8, &[u8])) {
    let mut data = *frame;
    let bits = frame[FRAME - 1];
    let mut start = 0;
    for at in (0..FRAME).step_by(2) {
        let bit = bits >> (at / 2) & 1;
        if frame[at] & 1 == 0 {
            data[at] |= bit;
            continue;
        }
        take(*id, &data[start.min(at)..at]);
        start = at + 1;
        if bit == 1 && at < FRAME - 2 {
            take(*id, &data[start..=start]);
            start += 1;
        }
        *id = frame[at] >> 1;
    }
    take(*id, &data[start..FRAME - 1]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_of_source_may_wait_one_byte() {
        let frame = [0x10, 2, 0x21, 3, 4, 5, 0x25, 6, 0x08, 7, 0x21, 9, 0x0a, 11, 0x25, 0b0001_1001];
        let mut id = 1;
        let mut found = Vec::new();
        unpack(&frame, &mut id, |id, run| found.extend(run.iter().map(|&byte| (id, byte))));
        let expected =
            [(1, 0x11), (1, 2), (16, 3), (16, 4), (16, 5), (16, 6), (18, 9), (18, 7), (16, 9), (16, 10), (16, 11)];
        assert_eq!((found.as_slice(), id), (expected.as_slice(), 18));
    }
}
