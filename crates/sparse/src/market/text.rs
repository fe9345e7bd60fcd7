//! The text of a file: mapped if it is plain, or else unpacked as it is read, so that no rank holds all of it.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use rayon::prelude::*;
use shakedown_comm::even_share;

use super::{Fault, archive, lines};
use crate::csr::ranges;

const PIECE_BYTES: usize = 1 << 20;
/// For a line, and for the comments before the size line, where the text is not mapped.
const LONGEST_STRETCH: usize = 64 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const GZIP_BEST_RATIO: usize = 1032;

pub(super) enum Text {
    Mapped(memmap2::Mmap),
    Streamed(Streamed),
}

pub(super) struct Streamed {
    path: PathBuf,
    is_gzipped: bool,
    /// The matrix's bytes in what is unpacked, or a bound on them.
    within: Range<usize>,
}

/// Whole lines, and their offset in the text.
pub(super) type Piece<'a> = (usize, Cow<'a, [u8]>);

impl Text {
    /// Also returns the matrix's name, if the file is an archive.
    pub fn open(path: &Path) -> io::Result<(Self, Option<String>)> {
        if !std::fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file, and each rank needs to read its own part"));
        }
        // SAFETY: the mapping is only read. As with any mapped input, the file must not shrink during the run.
        let mapped = unsafe { memmap2::Mmap::map(&File::open(path)?) }?;
        let is_gzipped = mapped.starts_with(&GZIP_MAGIC);
        let longest = mapped.len().saturating_mul(if is_gzipped { GZIP_BEST_RATIO } else { 1 });
        let streamed = Streamed { path: path.into(), is_gzipped, within: 0..longest };
        Ok(match archive::find_matrix(streamed.unpacked()?).map_err(explain)? {
            Some((name, within)) => (Self::Streamed(Streamed { within, ..streamed }), Some(name)),
            None if is_gzipped || encoding_rs::Encoding::for_bom(&mapped).is_some() => (Self::Streamed(streamed), None),
            None => (Self::Mapped(mapped), None),
        })
    }

    pub fn longest(&self) -> usize {
        match self {
            Self::Mapped(text) => text.len(),
            Self::Streamed(streamed) => streamed.within.len(),
        }
    }

    /// The start, at least as far as the first line that is not a comment.
    pub fn head(&self) -> Result<Cow<'_, [u8]>, Fault> {
        let streamed = match self {
            Self::Mapped(text) => return Ok(Cow::Borrowed(text)),
            Self::Streamed(streamed) => streamed,
        };
        let mut head = Vec::new();
        for piece in streamed.pieces() {
            let (_, text) = piece?;
            head.extend_from_slice(&text);
            if lines::of(&text).any(|(_, line)| lines::fields(line).next().is_some()) {
                break;
            } else if head.len() > LONGEST_STRETCH {
                return Err((0, "the comments before the size line are past the limit of 64 MiB".into()));
            }
        }
        Ok(head.into())
    }

    /// Gives `work` one of `parts` shares of the lines after the one that ends at `body`, in parallel pieces. Returns
    /// what it made of each, in order. It stops reading early once `go_on` says no.
    pub fn read_share<R: Send>(
        &self,
        body: usize,
        (part, parts): (usize, usize),
        go_on: impl Fn() -> bool + Sync,
        work: impl Fn(Piece) -> Result<R, Fault> + Sync,
    ) -> Result<Vec<R>, Fault> {
        let do_piece = |piece: Piece| Ok((piece.0, work(piece)?));
        let mut done: Vec<Result<_, Fault>> = match self {
            Self::Mapped(text) => {
                let share = even_share(text.len() - body, part, parts);
                // A piece has the lines that come after the line ends within it.
                let whole_lines = |piece: Range<usize>| {
                    let (start, end) = (body + share.start + piece.start, body + share.start + piece.end);
                    let first = lines::end_from(&text[..end], start);
                    (first < end).then(|| first..lines::end_from(text, end))
                };
                let pieces =
                    ranges(share.len(), PIECE_BYTES).collect::<Vec<_>>().into_par_iter().filter_map(whole_lines);
                pieces.map(|piece| do_piece((piece.start, text[piece].into()))).collect()
            }
            Self::Streamed(streamed) => {
                // The length is not known beforehand, so the pieces are dealt in turn.
                let own = streamed.pieces().take_while(|_| go_on()).enumerate();
                let own = own.filter(|(number, piece)| number % parts == part || piece.is_err());
                let in_body = |(offset, text): Piece| {
                    let skipped = body.saturating_sub(offset).min(text.len());
                    do_piece((offset + skipped, text[skipped..].into()))
                };
                own.par_bridge().map(|(_, piece)| piece.and_then(in_body)).collect()
            }
        };
        done.sort_by_key(|outcome| outcome.as_ref().map_or_else(|fault| fault.0, |done| done.0));
        done.into_iter().map(|outcome| outcome.map(|(_, made)| made)).collect()
    }

    /// The number of the line that holds `offset`, as an editor shows it.
    pub fn line_at(&self, offset: usize) -> usize {
        let endings = |(start, text): Piece| {
            let before = &text[..text.len().min(offset - start)];
            [b'\n', b'\r'].map(|ending| memchr::memchr_iter(ending, before).count())
        };
        let [feeds, returns] = match self {
            Self::Mapped(text) => endings((0, Cow::Borrowed(text))),
            Self::Streamed(streamed) => {
                let before = streamed.pieces().map_while(Result::ok).take_while(|(start, _)| *start < offset);
                before.map(endings).fold([0, 0], |sum, more| [sum[0] + more[0], sum[1] + more[1]])
            }
        };
        1 + feeds.max(returns)
    }
}

fn explain(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("the file is truncated: its packed data ends early"),
        io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => {
            io::Error::other(format!("the packed data is damaged ({error})"))
        }
        _ => error,
    }
}

/// A range of a reader's bytes. At its end the rest is read too, since gzip's checksum comes last.
struct Member(io::Take<Box<dyn Read + Send>>);

impl Read for Member {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => io::copy(self.0.get_mut(), &mut io::sink()).map(|_| 0),
            count => Ok(count),
        }
    }
}

impl Streamed {
    fn unpacked(&self) -> io::Result<Box<dyn Read + Send>> {
        let file = File::open(&self.path)?;
        Ok(if self.is_gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) })
    }

    fn decoded(&self) -> io::Result<impl Read + Send> {
        let mut unpacked = self.unpacked()?;
        io::copy(&mut unpacked.by_ref().take(self.within.start as u64), &mut io::sink())?;
        let member = Member(unpacked.take(self.within.len() as u64));
        Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(member))
    }

    /// Ends after the first fault.
    fn pieces(&self) -> impl Iterator<Item = Result<Piece<'static>, Fault>> + Send {
        let (mut source, mut offset, mut text) = (Some(self.decoded()), 0, Vec::new());
        std::iter::from_fn(move || {
            let piece = source.take()?.and_then(|mut reader| {
                loop {
                    text.reserve(PIECE_BYTES);
                    let fresh = reader.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut text)?;
                    if fresh < PIECE_BYTES {
                        return Ok(std::mem::take(&mut text));
                    } else if let Some(end) = memchr::memrchr2(b'\n', b'\r', &text) {
                        let rest = text.split_off(end + 1);
                        source = Some(Ok(reader));
                        return Ok(std::mem::replace(&mut text, rest));
                    } else if text.len() > LONGEST_STRETCH {
                        return Err(io::Error::other("this line is past the limit of 64 MiB"));
                    }
                }
            });
            let start = offset;
            offset += piece.as_ref().map_or(0, Vec::len);
            Some(piece.map(|piece| (start, piece.into())).map_err(|error| (start, explain(error).to_string())))
        })
    }
}
