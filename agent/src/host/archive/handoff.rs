//! Lets one core decompress while another writes the files.

use std::io::{self, Cursor, Read};
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;

use super::BUFFER;

const CHUNKS_AHEAD: usize = 8;

/// What `read` gets: the stream's bytes, and its error where it had one.
pub(super) struct Handoff {
    chunks: Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
}

/// Reads `stream` on this thread, for `read` on another.
pub(super) fn run<T: Send>(
    mut stream: impl Read,
    read: impl FnOnce(&mut Handoff) -> T + Send,
) -> io::Result<T> {
    let (sender, chunks) = sync_channel(CHUNKS_AHEAD);
    thread::scope(|scope| {
        let reader = thread::Builder::new().spawn_scoped(scope, move || {
            read(&mut Handoff { chunks, current: Cursor::default() })
        })?;
        loop {
            let mut chunk = vec![0; BUFFER];
            let filled = stream.read(&mut chunk).map(|count| {
                chunk.truncate(count);
                chunk
            });
            let is_last = !filled.as_ref().is_ok_and(|chunk| !chunk.is_empty());
            if sender.send(filled).is_err() || is_last {
                break;
            }
        }
        drop(sender);
        reader.join().map_err(|_| io::Error::other("the unpacking thread panicked"))
    })
}

impl Read for Handoff {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            self.current = Cursor::new(self.chunks.recv().unwrap_or(Ok(Vec::new()))?);
        }
        self.current.read(buffer)
    }
}
