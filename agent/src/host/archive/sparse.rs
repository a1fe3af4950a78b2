//! Sparse files in pax archives, which the tar crate hands over as they are stored.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};

use super::staging::copy_exactly;

const BLOCK: usize = 512;
const MOST_PIECES: u64 = 1 << 20;
const DAMAGED: &str = "its map of holes is damaged";

/// What a member's `GNU.sparse.*` records say.
#[derive(Default)]
pub(super) struct Sparse {
    size: Option<u64>,
    /// The offset and the length of each stored piece, in turn.
    map: Vec<u64>,
    /// From format 1.0 on, the map is the start of the content.
    map_is_inside: bool,
}

impl Sparse {
    pub fn note(&mut self, key: &str, value: &str) -> Result<()> {
        match key {
            "size" | "realsize" => self.size = Some(value.parse().context(DAMAGED)?),
            "major" => self.map_is_inside = value != "0",
            "offset" | "numbytes" | "map" => {
                for number in value.split(',') {
                    self.map.push(number.parse().context(DAMAGED)?);
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub fn applies(&self) -> bool {
        self.size.is_some()
    }

    pub fn expand(self, content: impl Read, file: &File) -> Result<()> {
        let mut content = BufReader::new(content);
        let map = if self.map_is_inside { read_map(&mut content)? } else { self.map };
        for [offset, length] in map.as_chunks().0 {
            copy_exactly(&mut content, *length, file, *offset, false)?;
        }
        Ok(file.set_len(self.size.unwrap_or_default())?)
    }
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
    ensure!(pieces <= MOST_PIECES, "it has over {MOST_PIECES} holes");
    let map = (0..2 * pieces).map(|_| number()).collect::<Result<_>>()?;
    content.read_exact(&mut vec![0; used.next_multiple_of(BLOCK) - used])?;
    Ok(map)
}
