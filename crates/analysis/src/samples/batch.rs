//! A run of rows, turned into columns.

use fastreport_passes::model::{Catalog, TextId};
use foldhash::HashMap;

use super::column::{Column, ItemType, Shape};

pub struct Batch<'a> {
    pub rows: usize,
    pub columns: Vec<ColumnValues<'a>>,
}

pub struct ColumnValues<'a> {
    pub column: &'a Column,
    /// How many items each cell has. It is empty for [`Shape::One`].
    pub lengths: Vec<u32>,
    pub items: Items<'a>,
}

/// The items of all cells, one after another.
pub enum Items<'a> {
    /// Signed ones are extended to 64 bits.
    Numbers(Vec<u64>),
    /// Each code is an index into `distinct`, which is in order of first use.
    Texts { distinct: Vec<&'a str>, codes: Vec<u32> },
}

impl ColumnValues<'_> {
    #[inline]
    pub fn length(&self, row: usize) -> usize {
        self.lengths.get(row).map_or(1, |&length| length as usize)
    }
}

/// A column while rows are added.
#[derive(Default)]
struct Filling<'a> {
    lengths: Vec<u32>,
    numbers: Vec<u64>,
    distinct: Vec<&'a str>,
    codes: Vec<u32>,
    /// By the catalog's number, how many names were known once that one was. Zero if it has not been met.
    name_counts: Vec<u32>,
    text_codes: HashMap<&'a [u8], u32>,
}

#[inline(always)]
fn take<'a, const N: usize>(bytes: &mut &'a [u8], count: usize) -> &'a [[u8; N]] {
    let (taken, rest) = bytes.split_at(N * count);
    *bytes = rest;
    taken.as_chunks().0
}

impl<'a> Filling<'a> {
    #[inline(always)]
    fn add_cell(&mut self, column: &Column, bytes: &mut &'a [u8], catalog: &'a Catalog) {
        let length = match column.shape {
            Shape::One => 1,
            Shape::Optional => take::<1>(bytes, 1)[0][0].into(),
            Shape::List => u32::from_ne_bytes(take(bytes, 1)[0]),
        };
        if column.shape != Shape::One {
            self.lengths.push(length);
        }
        match column.item_type {
            ItemType::Name => {
                for &name in take(bytes, length as usize) {
                    let name = TextId(u32::from_ne_bytes(name));
                    let code = match self.name_counts.get(name.0 as usize) {
                        Some(&count) if count > 0 => count - 1,
                        _ => self.add_name(name, catalog),
                    };
                    self.codes.push(code);
                }
            }
            ItemType::Text => (0..length).for_each(|_| self.add_text(bytes)),
            _ => take(bytes, length as usize).iter().for_each(|&number| self.numbers.push(u64::from_ne_bytes(number))),
        }
    }

    #[cold]
    fn add_name(&mut self, name: TextId, catalog: &'a Catalog) -> u32 {
        let index = name.0 as usize;
        self.name_counts.resize(self.name_counts.len().max(index + 1), 0);
        self.distinct.push(str::from_utf8(catalog.text(name).bytes()).unwrap_or_default());
        self.name_counts[index] = self.distinct.len() as u32;
        self.name_counts[index] - 1
    }

    fn add_text(&mut self, bytes: &mut &'a [u8]) {
        let length = u32::from_ne_bytes(take(bytes, 1)[0]);
        let text = take::<1>(bytes, length as usize).as_flattened();
        self.codes.push(*self.text_codes.entry(text).or_insert_with(|| {
            self.distinct.push(str::from_utf8(text).unwrap_or_default());
            self.distinct.len() as u32 - 1
        }));
    }
}

impl<'a> Batch<'a> {
    /// `bytes` holds that many `rows`, as the module `row` writes them.
    pub(super) fn of(mut bytes: &'a [u8], rows: usize, columns: &'a [Column], catalog: &'a Catalog) -> Self {
        let is_text = |column: &Column| matches!(column.item_type, ItemType::Name | ItemType::Text);
        let start = |column: &Column| Filling {
            lengths: Vec::with_capacity(if column.shape == Shape::One { 0 } else { rows }),
            numbers: Vec::with_capacity(if is_text(column) { 0 } else { rows }),
            codes: Vec::with_capacity(if is_text(column) { rows } else { 0 }),
            ..Filling::default()
        };
        let mut fillings: Vec<_> = columns.iter().map(start).collect();
        for _ in 0..rows {
            for (filling, column) in fillings.iter_mut().zip(columns) {
                filling.add_cell(column, &mut bytes, catalog);
            }
        }
        let finish = |(Filling { lengths, numbers, distinct, codes, .. }, column): (Filling<'a>, &'a Column)| {
            let items = if is_text(column) { Items::Texts { distinct, codes } } else { Items::Numbers(numbers) };
            ColumnValues { column, lengths, items }
        };
        Self { rows, columns: fillings.into_iter().zip(columns).map(finish).collect() }
    }
}
