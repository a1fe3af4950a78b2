//! A journal as text: one JSON object a line.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::format_1;
use super::record::{Begun, FORMAT, Record};
use super::state::State;
use crate::host::identity::Identity;

const SECTOR: usize = 512;

/// A journal that was read.
#[derive(Default)]
pub struct Replayed {
    pub state: State,
    /// Its whole lines, in today's format.
    pub text: Vec<u8>,
}

/// What every format starts with.
#[derive(Deserialize)]
pub struct Header {
    pub format: u32,
    pub host: Option<Identity>,
}

impl Header {
    pub fn of(bytes: &[u8]) -> Result<Self> {
        let first = &bytes[..memchr::memchr(b'\n', bytes).unwrap_or(bytes.len())];
        serde_json::from_slice(first).context("line 1 is damaged")
    }
}

impl Replayed {
    pub fn of(begun: Begun, following: Vec<Record>) -> Self {
        let mut journal = Self::default();
        journal.push(Record::Begun(begun.into()));
        following.into_iter().for_each(|record| journal.push(record));
        journal
    }

    pub fn push(&mut self, record: Record) {
        append(&mut self.text, &record);
        self.state.apply(record);
    }
}

pub fn append(text: &mut Vec<u8>, record: &impl Serialize) {
    let length = text.len();
    match serde_json::to_writer(&mut *text, record) {
        Ok(()) => text.push(b'\n'),
        Err(error) => {
            log::error!("could not encode a record of the journal: {error}");
            text.truncate(length);
        }
    }
}

/// Damage is an error, never an empty history.
pub fn replay(header: &Header, bytes: &[u8]) -> Result<Replayed> {
    let format = header.format;
    ensure!(
        format <= FORMAT,
        "it has format {format}, which a newer cfn-agent wrote; this one reads up to {FORMAT}"
    );
    let text = without_lost_tail(bytes);
    ensure!(!text.is_empty(), "line 1 is damaged");
    let lines = (1..).zip(text.split_inclusive(|byte| *byte == b'\n'));
    if format == 1 {
        return format_1::migrate(lines);
    }
    let mut journal = Replayed::default();
    for (number, line) in lines {
        let record =
            serde_json::from_slice(line).with_context(|| format!("line {number} is damaged"))?;
        if matches!(record, Record::Begun(_)) != (number == 1) {
            bail!("line {number} is out of place");
        }
        match record {
            // Format 3 has only added packed lists, so the other lines of format 2 stand as they are.
            Record::Begun(begun) if format < FORMAT => {
                journal.push(Record::Begun(Begun { format: FORMAT, ..*begun }.into()));
            }
            record => {
                journal.state.apply(record);
                journal.text.extend_from_slice(line);
            }
        }
    }
    Ok(journal)
}

/// A crash tears the last line, and a power loss may leave sectors of zeros for what was not flushed.
fn without_lost_tail(bytes: &[u8]) -> &[u8] {
    let mut whole = 0;
    for end in memchr::memchr_iter(b'\n', bytes).map(|newline| newline + 1) {
        if let Some(zero) = memchr::memrchr(0, &bytes[whole..end])
            && ((whole + zero + 1).is_multiple_of(SECTOR) || end == bytes.len())
        {
            break;
        }
        whole = end;
    }
    &bytes[..whole]
}
