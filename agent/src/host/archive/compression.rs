//! Undoes whichever compression a stream begins with.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use bzip2::bufread::BzDecoder;
use flate2::bufread::GzDecoder;
use liblzma::bufread::XzDecoder;
use liblzma::stream::{MtStreamBuilder, Stream};

use super::BUFFER;
use crate::host::cores;

/// The largest dictionary that a stream may ask for. `xz -9` needs 64 MiB.
const LARGEST_DICTIONARY: u64 = 1 << 30;
/// liblzma counts its tables and buffers too.
const MOST_MEMORY: u64 = LARGEST_DICTIONARY + (1 << 20);
/// For all the blocks of an xz stream that are decoded side by side. Larger blocks take turns.
const XZ_THREADS_MEMORY: u64 = 36 << 20;

/// A buffered reader that can look a few bytes ahead.
struct Input<'a> {
    ahead: Cursor<Vec<u8>>,
    rest: BufReader<&'a mut dyn Read>,
}

impl Input<'_> {
    fn peek(&mut self) -> io::Result<&[u8]> {
        let mut bytes = Vec::new();
        self.ahead.read_to_end(&mut bytes)?;
        self.rest
            .by_ref()
            .take(10_usize.saturating_sub(bytes.len()) as u64)
            .read_to_end(&mut bytes)?;
        self.ahead = Cursor::new(bytes);
        self.ahead.fill_buf()
    }
}

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.ahead.read(buffer)? {
            0 => self.rest.read(buffer),
            count => Ok(count),
        }
    }
}

impl BufRead for Input<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        match self.ahead.fill_buf()? {
            [] => self.rest.fill_buf(),
            bytes => Ok(bytes),
        }
    }

    fn consume(&mut self, count: usize) {
        match self.ahead.fill_buf() {
            Ok([_, ..]) => self.ahead.consume(count),
            _ => self.rest.consume(count),
        }
    }
}

/// One compressed member. Parallel compressors write many in a row.
enum Frame<'a> {
    Gzip(Box<GzDecoder<Input<'a>>>),
    Bzip2(Box<BzDecoder<Input<'a>>>),
    Xz(Box<XzDecoder<Input<'a>>>),
    Zstd(Box<zstd::Decoder<'static, Input<'a>>>),
    Lzma(Box<XzDecoder<Input<'a>>>),
    Plain(Input<'a>),
}

impl<'a> Frame<'a> {
    fn begin(mut input: Input<'a>) -> io::Result<Self> {
        // zstd's skippable frames, with which pzstd begins.
        while let &[0x50..=0x5f, 0x2a, 0x4d, 0x18, a, b, c, d, ..] = input.peek()? {
            let length = 8 + u64::from(u32::from_le_bytes([a, b, c, d]));
            io::copy(&mut input.by_ref().take(length), &mut io::sink())?;
        }
        Ok(match input.peek()? {
            [0x1f, 0x8b, 8, ..] => Self::Gzip(GzDecoder::new(input).into()),
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, 0x59, 0x26, ..]
            | [b'B', b'Z', b'h', b'1'..=b'9', 0x17, 0x72, 0x45, 0x38, ..] => {
                Self::Bzip2(BzDecoder::new(input).into())
            }
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
                let stream = MtStreamBuilder::new()
                    .threads(cores::count() as u32)
                    .memlimit_threading(XZ_THREADS_MEMORY)
                    .memlimit_stop(MOST_MEMORY)
                    .decoder()?;
                Self::Xz(XzDecoder::new_stream(input, stream).into())
            }
            [0x28, 0xb5, 0x2f, 0xfd, ..] => {
                let mut decoder = zstd::Decoder::with_buffer(input)?.single_frame();
                decoder.window_log_max(LARGEST_DICTIONARY.ilog2())?;
                Self::Zstd(decoder.into())
            }
            [0x5d, 0, 0, a, b, ..] if a | b != 0 => {
                let stream = Stream::new_lzma_decoder(MOST_MEMORY)?;
                Self::Lzma(XzDecoder::new_stream(input, stream).into())
            }
            _ => Self::Plain(input),
        })
    }

    /// The frame after this one, which has been read to its end.
    fn next(self) -> io::Result<Option<Self>> {
        let mut input = match self {
            Self::Gzip(decoder) => decoder.into_inner(),
            Self::Bzip2(decoder) => decoder.into_inner(),
            Self::Xz(decoder) => decoder.into_inner(),
            Self::Zstd(decoder) => decoder.into_inner(),
            Self::Lzma(_) | Self::Plain(_) => return Ok(None),
        };
        while let padding @ 1.. = input.fill_buf()?.iter().take_while(|byte| **byte == 0).count() {
            input.consume(padding);
        }
        // Anything else that follows, such as a signature, is no part of the archive.
        Ok(Some(Self::begin(input)?).filter(|frame| !matches!(frame, Self::Plain(_))))
    }
}

struct Frames<'a>(Option<Frame<'a>>);

impl Read for Frames<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = match &mut self.0 {
                Some(Frame::Gzip(decoder)) => decoder.read(buffer),
                Some(Frame::Bzip2(decoder)) => decoder.read(buffer),
                Some(Frame::Xz(decoder) | Frame::Lzma(decoder)) => decoder.read(buffer),
                Some(Frame::Zstd(decoder)) => decoder.read(buffer),
                Some(Frame::Plain(input)) => input.read(buffer),
                None => return Ok(0),
            }?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            self.0 = self.0.take().map(Frame::next).transpose()?.flatten();
        }
    }
}

pub(super) fn decoded(stream: &mut dyn Read) -> io::Result<impl Read> {
    let input = Input { ahead: Cursor::default(), rest: BufReader::with_capacity(BUFFER, stream) };
    Ok(Frames(Some(Frame::begin(input)?)))
}
