//! Sparse files in a tar, which stores only the pieces between their holes.

use std::fs::File;
use std::io::{BufRead, Read};

use anyhow::{Context, Result, ensure};
use tar::{GnuExtSparseHeader, GnuSparseHeader, Header};

use super::staging::copy_exactly;

const BLOCK: usize = 512;
const MOST_PIECES: u64 = 1 << 20;
const DAMAGED: &str = "its map of holes is damaged";

/// What a member's `GNU.sparse.*` records say, or its header in GNU's format.
#[derive(Default, Clone)]
pub(super) struct Sparse {
    size: Option<u64>,
    /// The offset and the length of each stored piece, in turn.
    map: Vec<u64>,
    /// From format 1.0 on, the map is the start of the content.
    map_is_inside: bool,
}

impl Sparse {
    /// Also reads the blocks after the header in which a long map goes on.
    pub fn of_gnu(header: &Header, stream: &mut impl Read) -> Result<Self> {
        let header = header.as_gnu().context(DAMAGED)?;
        let mut sparse = Self { size: Some(header.real_size()?), ..Self::default() };
        sparse.add_pieces(&header.sparse)?;
        let mut goes_on = header.is_extended();
        while goes_on {
            let mut block = GnuExtSparseHeader::new();
            stream.read_exact(block.as_mut_bytes()).context(DAMAGED)?;
            sparse.add_pieces(block.sparse())?;
            goes_on = block.is_extended();
        }
        Ok(sparse)
    }

    fn add_pieces(&mut self, pieces: &[GnuSparseHeader]) -> Result<()> {
        for piece in pieces.iter().filter(|piece| !piece.is_empty()) {
            self.map.extend([piece.offset()?, piece.length()?]);
        }
        check_count(self.map.len() as u64 / 2)
    }

    /// Takes a pax record, if it is about holes.
    pub fn note(&mut self, key: &str, value: &str) -> Result<()> {
        match key.strip_prefix("GNU.sparse.") {
            Some("size" | "realsize") => self.size = Some(value.parse().context(DAMAGED)?),
            Some("major") => self.map_is_inside = value != "0",
            Some("offset" | "numbytes" | "map") => {
                for number in value.split(',') {
                    self.map.push(number.parse().context(DAMAGED)?);
                    check_count(self.map.len() as u64 / 2)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub fn applies(&self) -> bool {
        self.size.is_some()
    }

    /// Returns the file's size.
    pub fn expand(self, mut content: impl BufRead, file: &File) -> Result<u64> {
        let size = self.size.unwrap_or_default();
        let map = if self.map_is_inside { read_map(&mut content)? } else { self.map };
        for [offset, length] in map.as_chunks().0 {
            ensure!(offset.saturating_add(*length) <= size, DAMAGED);
            copy_exactly(&mut content, *length, file, *offset)?;
        }
        ensure!(content.fill_buf()?.is_empty(), DAMAGED);
        file.set_len(size)?;
        Ok(size)
    }
}

fn check_count(pieces: u64) -> Result<()> {
    ensure!(pieces <= MOST_PIECES, "a file is over the limit of {MOST_PIECES} holes");
    Ok(())
}

/// A count and that many pairs, a number a line, padded to whole blocks.
fn read_map(content: &mut impl BufRead) -> Result<Vec<u64>> {
    let mut used = 0;
    let mut number = || {
        let mut line = String::new();
        used += content.by_ref().take(24).read_line(&mut line)?;
        line.trim_end().parse::<u64>().context(DAMAGED)
    };
    let pieces = number()?;
    check_count(pieces)?;
    let map = (0..2 * pieces).map(|_| number()).collect::<Result<_>>()?;
    content.read_exact(&mut vec![0; used.next_multiple_of(BLOCK) - used])?;
    Ok(map)
}
