//! Finding the matrix in a tar file, as the SuiteSparse collection packs them.

use std::io::{self, Read};
use std::ops::Range;

use itertools::Itertools;

const HEADER_BYTES: u64 = 512;
const MAGIC_AT: usize = 257;

/// The matrix's name and bytes, or `None` if this is not a tar file.
pub(super) fn find_matrix(mut reader: impl Read) -> io::Result<Option<(String, Range<usize>)>> {
    let mut header = Vec::new();
    reader.by_ref().take(HEADER_BYTES).read_to_end(&mut header)?;
    // A comment could hold the magic word, but a text has no zero byte after it.
    if !matches!(
        header.get(MAGIC_AT..),
        Some([b'u', b's', b't', b'a', b'r', 0, ..] | [b'u', b's', b't', b'a', b'r', b' ', b' ', 0, ..])
    ) {
        return Ok(None);
    }
    let (mut matrices, mut has_boeing) = (Vec::new(), false);
    for member in tar::Archive::new(header.chain(reader)).entries()? {
        let member = member?;
        let (path, start) = (member.path()?, member.raw_file_position() as usize);
        let is_of_kind = |kind: &str| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(kind));
        has_boeing |= is_of_kind("rb");
        // macOS adds a file that starts with `._` for each real one.
        let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        if is_of_kind("mtx") && !is_hidden && member.header().entry_type().is_file() {
            let found = (path.display().to_string(), start..start.saturating_add(member.size() as usize));
            // NAME/NAME.mtx is the matrix. The others are right-hand sides, coordinates and the like.
            if path.file_stem() == path.parent().and_then(|folder| folder.file_name()) {
                return Ok(Some(found));
            }
            matrices.push(found);
        }
    }
    match matrices.len() {
        1 => Ok(matrices.pop()),
        0 if has_boeing => Err(io::Error::other(
            "it holds a Harwell-Boeing or Rutherford-Boeing file: get the matrix in Matrix Market format",
        )),
        0 => Err(io::Error::other("it holds no .mtx file")),
        _ => {
            let names = matrices.iter().take(5).map(|(name, _)| name).join(", ");
            Err(io::Error::other(format!(
                "it holds several matrices ({names}), and none is NAME/NAME.mtx: unpack the one that you mean"
            )))
        }
    }
}
