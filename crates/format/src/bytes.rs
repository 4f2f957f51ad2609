//! Bounds-checked reading of integers and strings, in the recorder's byte order and at any alignment.

use fastreport_units::{Cpu, Pid, TaskIds, Tid};

/// The byte order of the machine that made a recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Endian {
    #[default]
    Little,
    Big,
}

macro_rules! integers {
    ($($name:ident),*) => {
        impl Endian {$(
            /// The integer at `offset`, if it lies within `bytes`.
            #[inline(always)]
            pub fn $name(self, bytes: &[u8], offset: usize) -> Option<$name> {
                let value = $name::from_le_bytes(*bytes.get(offset..)?.first_chunk()?);
                Some(if self == Self::Big { value.swap_bytes() } else { value })
            }
        )*}

        impl Reader<'_> {$(
            #[inline(always)]
            pub fn $name(&mut self) -> Option<$name> {
                let bytes = self.take(size_of::<$name>() as u64)?;
                self.endian.$name(bytes, 0)
            }
        )*}
    };
}
integers!(u16, u32, u64);

impl Endian {
    /// Reads a C bitfield, given its place on a little-endian machine. Big-endian compilers fill from the other end.
    #[inline]
    pub fn bitfield(self, word: u64, first: u32, width: u32) -> u64 {
        let shift = if self == Self::Big { 64 - first - width } else { first };
        (word >> shift) & ((1 << width) - 1)
    }
}

/// A cursor that yields `None` rather than run past its bytes.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a> {
    rest: &'a [u8],
    endian: Endian,
}

impl<'a> Reader<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8], endian: Endian) -> Self {
        Self { rest: bytes, endian }
    }

    #[inline(always)]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline(always)]
    pub fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        let (taken, rest) = self.rest.split_at_checked(usize::try_from(length).ok()?)?;
        self.rest = rest;
        Some(taken)
    }

    #[inline(always)]
    pub fn words(&mut self, count: u64) -> Option<Words<'a>> {
        Some(Words::new(self.take(count.checked_mul(8)?)?, self.endian))
    }

    /// A pid, then a tid.
    #[inline(always)]
    pub fn task_ids(&mut self) -> Option<TaskIds> {
        Some(TaskIds { pid: Pid::new(self.u32()?), tid: Tid::new(self.u32()?) })
    }

    /// A CPU's number, and the padding after it.
    #[inline(always)]
    pub fn cpu(&mut self) -> Option<Cpu> {
        let number = self.u32()?;
        self.u32()?;
        Some(Cpu::new(number))
    }

    /// A string of a feature section: a length, then that many bytes, padded with NULs.
    pub fn string(&mut self) -> Option<String> {
        let length = self.u32()?;
        Some(String::from_utf8_lossy(until_nul(self.take(length.into())?)).into_owned())
    }

    /// A count, then that many items. It grows as items are read, so a false count reserves nothing.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        for _ in 0..self.u32().filter(|&count| count <= crate::limits::LIST_ITEMS)? {
            items.push(item(self)?);
        }
        Some(items)
    }
}

/// An array of 64-bit words inside a record.
#[derive(Clone, Copy, Debug, Default)]
pub struct Words<'a> {
    words: &'a [[u8; 8]],
    endian: Endian,
}

impl<'a> Words<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8], endian: Endian) -> Self {
        Self { words: bytes.as_chunks().0, endian }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.words.len()
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.words.is_empty()
    }

    #[inline]
    pub fn get(self, index: usize) -> Option<u64> {
        self.endian.u64(self.words.get(index)?, 0)
    }

    #[inline(always)]
    pub fn iter(self) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator + 'a {
        let big = self.endian == Endian::Big;
        self.words.iter().map(move |&word| if big { u64::from_be_bytes(word) } else { u64::from_le_bytes(word) })
    }

    /// How many words precede the first that is at least `limit`, whose top half must be all ones.
    #[inline]
    pub fn count_below(self, limit: u64) -> usize {
        // Halves can be compared side by side on any processor, which rules out most of a long array.
        let top = usize::from(self.endian == Endian::Little);
        let is_high = |word: &[u8; 8]| word.as_chunks::<4>().0[top] == [0xff; 4];
        let are_low = |words: &&[[u8; 8]; 8]| !words.iter().fold(false, |any, word| any | is_high(word));
        let low = 8 * self.words.as_chunks().0.iter().take_while(are_low).count();
        low + self.skip(low).iter().take_while(|&word| word < limit).count()
    }

    /// Appends the first `count` words to `all`.
    #[inline]
    pub fn append_to<T>(self, all: &mut Vec<T>, count: usize, convert: impl Fn(u64) -> T) {
        let words = self.words[..count].iter();
        match self.endian {
            Endian::Little => all.extend(words.map(|&word| convert(u64::from_le_bytes(word)))),
            Endian::Big => all.extend(words.map(|&word| convert(u64::from_be_bytes(word)))),
        }
    }

    /// All but the first `count` words.
    #[inline]
    pub fn skip(self, count: usize) -> Self {
        Self { words: self.words.get(count..).unwrap_or_default(), ..self }
    }

    pub fn endian(self) -> Endian {
        self.endian
    }

    pub fn bytes(self) -> &'a [u8] {
        self.words.as_flattened()
    }
}

pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

#[test]
fn the_first_high_word_is_found_wherever_it_lies() {
    const LIMIT: u64 = -4095i64 as u64;
    for (endian, bytes) in [(Endian::Little, u64::to_le_bytes as fn(u64) -> [u8; 8]), (Endian::Big, u64::to_be_bytes)] {
        for low in [0xffff_ffff, LIMIT - 1] {
            for at in 0..=20 {
                let words = Vec::from_iter((0..20).map(|index| bytes(if index == at { LIMIT } else { low })));
                assert_eq!(Words::new(words.as_flattened(), endian).count_below(LIMIT), at);
            }
        }
    }
}
