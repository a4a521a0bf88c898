//! The bytes on their way to one socket. They have a mutex of their own, so that no thread waits for the engine while
//! another is in the kernel.

use std::io::{self, ErrorKind, Write};
use std::net::TcpStream;
use std::sync::Arc;

use socket2::SockRef;

/// A buffer that has grown past this is given back once it is empty.
const KEPT_BYTES: usize = 256 * 1024;

/// Any thread writes. The kinds differ in who reads.
pub(crate) enum Socket {
    Watchdog(Arc<tokio::net::TcpStream>),
    Caller(Arc<TcpStream>),
}

impl Socket {
    fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Watchdog(stream) => stream.try_write(bytes),
            Self::Caller(stream) => (&**stream).write(bytes),
        }
    }

    pub fn handle(&self) -> SockRef<'_> {
        match self {
            Self::Watchdog(stream) => SockRef::from(&**stream),
            Self::Caller(stream) => SockRef::from(&**stream),
        }
    }
}

pub(crate) struct Output {
    pub socket: Socket,
    pub bytes: Vec<u8>,
    /// How many of them the socket has taken.
    written: usize,
}

impl Output {
    pub fn new(socket: Socket) -> Self {
        Self { socket, bytes: Vec::new(), written: 0 }
    }

    /// Writes as much as the socket takes, and says whether that was all.
    pub fn write(&mut self) -> io::Result<bool> {
        while self.written < self.bytes.len() {
            match self.socket.write(&self.bytes[self.written..]) {
                Ok(length) => self.written += length,
                Err(error) if is_passing(&error) => {
                    if self.written > self.bytes.len() / 2 {
                        self.bytes.drain(..std::mem::take(&mut self.written));
                    }
                    return Ok(false);
                }
                Err(error) => return Err(error),
            }
        }
        self.written = 0;
        empty(&mut self.bytes);
        Ok(true)
    }
}

pub(crate) fn is_passing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

pub(crate) fn empty(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(KEPT_BYTES);
}
