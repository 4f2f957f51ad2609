//! Screens the pages of a column. The Parquet decoder makes room for as many values as a page claims, before it reads any.

use parquet::basic::Encoding;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};

/// A number, or the length of a text.
const LEAST_VALUE_BYTES: usize = 4;

pub(super) struct ScreenedPages(pub Box<dyn PageReader>);

fn screen(page: Page) -> Result<Page> {
    let refuse = |cause: &str| Err(ParquetError::General(cause.into()));
    if page.is_dictionary_page() && page.num_values() as usize > page.buffer().len() / LEAST_VALUE_BYTES {
        return refuse("a dictionary claims more values than it holds");
    }
    // The others have counts of their own.
    if !matches!(page.encoding(), Encoding::PLAIN | Encoding::RLE_DICTIONARY) {
        return refuse("a page has an encoding that no profile uses");
    }
    Ok(page)
}

impl PageReader for ScreenedPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        self.0.get_next_page()?.map(screen).transpose()
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.0.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.0.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.0.at_record_boundary()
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
