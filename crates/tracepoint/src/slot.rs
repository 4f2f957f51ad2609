//! Where a value lies in a sample's raw bytes, and the integer types of C.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Integer {
    /// From 1 to 8.
    pub size: u8,
    pub signed: bool,
}

impl Integer {
    pub const INT: Self = Self { size: 4, signed: true };
    pub const U64: Self = Self { size: 8, signed: false };

    /// The type that C's words, such as `unsigned long` or `__u16`, name.
    pub fn named<'a>(words: impl Iterator<Item = &'a str>, long_size: u8) -> Option<Self> {
        let mut found: Option<Self> = None;
        let mut longs = 0;
        for word in words {
            let so_far = found.unwrap_or(Self::INT);
            found = Some(match word.trim_start_matches("__") {
                "const" | "volatile" => continue,
                "int" | "signed" => so_far,
                "unsigned" => Self { signed: false, ..so_far },
                "char" => Self { size: 1, ..so_far },
                "short" => Self { size: 2, ..so_far },
                "long" => {
                    longs += 1;
                    Self { size: if longs > 1 { 8 } else { long_size }, ..so_far }
                }
                "u8" | "uint8_t" | "bool" | "_Bool" => Self { size: 1, signed: false },
                "s8" | "int8_t" => Self { size: 1, signed: true },
                "u16" | "uint16_t" | "be16" | "le16" => Self { size: 2, signed: false },
                "s16" | "int16_t" => Self { size: 2, signed: true },
                "u32" | "uint32_t" | "be32" | "le32" | "uint" | "gfp_t" | "dev_t" => Self { size: 4, signed: false },
                "s32" | "int32_t" | "pid_t" => Self::INT,
                "u64" | "uint64_t" | "be64" | "le64" => Self::U64,
                "s64" | "int64_t" | "loff_t" => Self { size: 8, signed: true },
                "size_t" | "ulong" | "uintptr_t" => Self { size: long_size, signed: false },
                "ssize_t" => Self { size: long_size, signed: true },
                _ => return None,
            });
        }
        found
    }

    /// Cuts a value to this type and extends it to 64 bits again.
    pub fn convert(self, value: u64) -> u64 {
        let spare = 64 - 8 * u32::from(self.size);
        if self.signed { ((value << spare).cast_signed() >> spare).cast_unsigned() } else { value << spare >> spare }
    }

    pub fn unsigned(self) -> Self {
        Self { signed: false, ..self }
    }

    /// C's usual arithmetic conversions.
    pub fn common(self, other: Self) -> Self {
        let size = self.size.max(other.size).max(4);
        Self { size, signed: [self, other].iter().all(|side| side.signed || side.size < size) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    Scalar,
    /// Inline; without a size it runs to the end of the sample.
    Array,
    /// The field holds the length and offset of the data.
    DataLoc,
    /// The same, with the offset counted from the end of the field.
    RelLoc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot {
    pub offset: u32,
    pub size: u32,
    pub shape: Shape,
    /// The type of a scalar, or of an array's elements.
    pub element: Integer,
    pub big_endian: bool,
}

impl Slot {
    fn inline(self, raw: &[u8]) -> Option<&[u8]> {
        raw.get(self.offset as usize..)?.get(..self.size as usize)
    }

    /// The field's data, or as much of it as the sample has.
    pub fn bytes(self, raw: &[u8]) -> &[u8] {
        let (start, length) = match self.shape {
            Shape::Array if self.size == 0 => (self.offset as usize, usize::MAX),
            Shape::Scalar | Shape::Array => (self.offset as usize, self.size as usize),
            Shape::DataLoc | Shape::RelLoc => {
                let Some(word) = self.inline(raw) else { return &[] };
                let base = if self.shape == Shape::RelLoc { self.offset as usize + word.len() } else { 0 };
                let word = read_unsigned(word, self.big_endian);
                // The first kernels with `__data_loc` stored a 16-bit offset and no length.
                let length = if self.size == 2 { usize::MAX } else { usize::from((word >> 16) as u16) };
                (base + usize::from(word as u16), length)
            }
        };
        let rest = raw.get(start..).unwrap_or_default();
        &rest[..length.min(rest.len())]
    }

    /// The field's own bytes as a number, sign-extended if it is a signed scalar.
    #[inline]
    pub fn integer(self, raw: &[u8]) -> Option<u64> {
        let value = read_unsigned(self.inline(raw).filter(|bytes| matches!(bytes.len(), 1..=8))?, self.big_endian);
        Some(if self.shape == Shape::Scalar { self.element.convert(value) } else { value })
    }

    pub fn element_at(self, raw: &[u8], index: u64) -> Option<u64> {
        let bytes = self.bytes(raw).chunks_exact(self.element.size.into()).nth(usize::try_from(index).ok()?)?;
        Some(self.element.convert(read_unsigned(bytes, self.big_endian)))
    }
}

#[inline]
pub(crate) fn read_unsigned(bytes: &[u8], big_endian: bool) -> u64 {
    match (bytes, big_endian) {
        (&[a, b, c, d], false) => u32::from_le_bytes([a, b, c, d]).into(),
        (&[a, b, c, d, e, f, g, h], false) => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        (_, false) => bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)),
        (_, true) => bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)),
    }
}
