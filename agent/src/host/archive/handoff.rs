//! Lets one core decompress while another writes the files.

use std::io::{self, BufRead, Read};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use super::BUFFER;

/// Large files keep the one thread waiting, and small files the other. This much evens that out.
const CHUNKS: usize = 16;

/// A buffer, and how much of it is filled.
type Chunk = (Vec<u8>, usize);

/// What `read` gets: the stream's bytes, and its error where it had one.
pub(super) struct Handoff {
    chunks: Receiver<io::Result<Chunk>>,
    /// Buffers go back to be filled again, since the kernel would have to clear new ones.
    emptied: Sender<Vec<u8>>,
    current: Chunk,
    position: usize,
}

/// Reads `stream` on this thread, for `read` on another.
pub(super) fn run<T: Send>(
    mut stream: impl Read,
    read: impl FnOnce(&mut Handoff) -> T + Send,
) -> io::Result<T> {
    let ((filled, chunks), (emptied, buffers)) = (channel(), channel());
    for _ in 0..CHUNKS {
        let _ = emptied.send(Vec::new());
    }
    let mut handoff = Handoff { chunks, emptied, current: Chunk::default(), position: 0 };
    thread::scope(|scope| {
        let reader = thread::Builder::new().spawn_scoped(scope, move || read(&mut handoff))?;
        for mut buffer in buffers {
            buffer.resize(BUFFER, 0);
            let count = stream.read(&mut buffer);
            let is_last = !matches!(count, Ok(1..));
            if filled.send(count.map(|count| (buffer, count))).is_err() || is_last {
                break;
            }
        }
        drop(filled);
        reader.join().map_err(|_| io::Error::other("the unpacking thread panicked"))
    })
}

impl BufRead for Handoff {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.position == self.current.1 {
            let next = self.chunks.recv().unwrap_or(Ok(Chunk::default()))?;
            let (buffer, _) = std::mem::replace(&mut self.current, next);
            let _ = self.emptied.send(buffer);
            self.position = 0;
        }
        Ok(&self.current.0[self.position..self.current.1])
    }

    fn consume(&mut self, count: usize) {
        self.position += count;
    }
}

impl Read for Handoff {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
