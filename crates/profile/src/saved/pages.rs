//! Screens the pages of a column. The Parquet decoder makes room for as many values as a page claims, before it reads any.

use parquet::basic::Encoding;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};

/// A number, or the length of a text.
const LEAST_VALUE_BYTES: usize = 4;

/// The most values that a column may have for each byte of the file, and however small that is. Run-length codes let a
/// few bytes stand for billions.
const VALUES_PER_BYTE: u64 = 8192;
const ALLOWED_VALUES: u64 = 1 << 26;

pub(super) struct ScreenedPages {
    pages: Box<dyn PageReader>,
    values_left: u64,
}

impl ScreenedPages {
    pub fn new(pages: Box<dyn PageReader>, file_bytes: usize) -> Self {
        Self { pages, values_left: ALLOWED_VALUES.max(VALUES_PER_BYTE.saturating_mul(file_bytes as u64)) }
    }

    fn screen(&mut self, page: Page) -> Result<Page> {
        let refuse = |cause: &str| Err(ParquetError::General(cause.into()));
        if page.is_dictionary_page() && page.num_values() as usize > page.buffer().len() / LEAST_VALUE_BYTES {
            return refuse("a dictionary claims more values than it holds");
        }
        // The others have counts of their own.
        if !matches!(page.encoding(), Encoding::PLAIN | Encoding::RLE_DICTIONARY) {
            return refuse("a page has an encoding that no profile uses");
        }
        let Some(left) = self.values_left.checked_sub(page.num_values().into()) else {
            return refuse("a column claims more values than a file of this size may have");
        };
        self.values_left = left;
        Ok(page)
    }
}

impl PageReader for ScreenedPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        self.pages.get_next_page()?.map(|page| self.screen(page)).transpose()
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.pages.at_record_boundary()
    }
}

impl Iterator for ScreenedPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

#[test]
fn a_false_page_header_is_refused_although_the_checksum_is_right() {
    use crate::{Builder, Context, Profile, Weight};

    let mut builder = Builder::default();
    let context = builder.context(Context::default());
    builder.add(context, &[], None, Weight { samples: 1, period: 1 });
    let mut saved = Vec::new();
    builder.finish().save(&mut saved).unwrap();
    // In Thrift's compact form: the header of the first dictionary, with a count of 1 and the plain encoding.
    let header = saved.windows(5).position(|bytes| bytes == [0x4c, 0x15, 2, 0x15, 0]).unwrap();
    for (offset, byte, cause) in [(2, 126, "claims more values"), (4, 12, "an encoding that no profile uses")] {
        let mut file = saved.clone();
        file[header + offset] = byte;
        let (_, digits) = super::find_seal(&file).unwrap();
        let checksum = super::checksum(&file, digits);
        file[digits..digits + 8].copy_from_slice(checksum.as_bytes());
        let error = Profile::load(file).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_column_may_claim_only_so_many_values_for_the_size_of_its_file() {
    use std::sync::Arc;

    use bytes::Bytes;
    use parquet::basic::Type;
    use parquet::column::page::{CompressedPage, PageWriter};
    use parquet::file::metadata::ColumnChunkMetaData;
    use parquet::file::reader::SerializedPageReader;
    use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
    use parquet::schema::types::{ColumnDescriptor, Type as Field};

    let mut written = TrackedWrite::new(Vec::new());
    for _ in 0..4 {
        let page = Page::DataPage {
            buf: Bytes::from_static(&[0; 8]),
            num_values: 25_000_000,
            encoding: Encoding::RLE_DICTIONARY,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        SerializedPageWriter::new(&mut written).write_page(CompressedPage::new(page, 8)).unwrap();
    }
    let bytes = Arc::new(Bytes::from(written.into_inner().unwrap()));
    let field = Field::primitive_type_builder("frames", Type::INT32).build().unwrap();
    let column = ColumnChunkMetaData::builder(ColumnDescriptor::new(field.into(), 1, 1, "frames".into()).into());
    let column = column.set_total_compressed_size(bytes.len() as i64).build().unwrap();
    for (file_bytes, pages) in [(200, 2), (10_000, 3), (20_000, 4)] {
        let reader = SerializedPageReader::new(bytes.clone(), &column, 1, None).unwrap();
        assert_eq!(ScreenedPages::new(Box::new(reader), file_bytes).take_while(Result::is_ok).count(), pages);
    }
}
