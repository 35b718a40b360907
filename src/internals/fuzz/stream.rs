//! One direction of a TCP link, without the socket.

use std::{cell::RefCell, io};

use crate::{
    Result,
    buffer::{Room, Span},
    transport::{
        Fault,
        tcp::{
            mark_for,
            reader::{ReadHalf, Stream},
        },
    },
    wire::{Header, Inbox, Sent, Sink},
};

#[derive(Default)]
pub struct Pipe {
    pub bytes: Vec<u8>,
    reader: ReadHalf,
}

impl Pipe {
    pub fn push(&mut self, header: Header, payload: Span<'_>) {
        self.bytes.extend(header.with_mark(mark_for(header)).to_bytes());
        payload.append_to(&mut self.bytes);
    }

    /// Lets up to `most` bytes arrive, and has the link's parser read them.
    pub fn deliver(&mut self, most: usize, inbox: &mut impl Inbox) -> Result<()> {
        thread_local!(static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        let arrived = self.bytes.drain(..most.min(self.bytes.len()));
        let stream = RefCell::new(arrived.as_slice());
        loop {
            match SCRATCH.with_borrow_mut(|scratch| self.reader.poll(&stream, inbox, scratch)) {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                Err(Fault::Ended(error)) => return Err(error),
                Err(Fault::Lost(cause)) => panic!("the parser gave up on an open stream: {cause:?}"),
            }
        }
    }
}

impl Sink for Pipe {
    fn send(&mut self, header: Header, payload: Span<'_>, _: &mut usize) -> Sent {
        self.push(header, payload);
        Sent::Delivered
    }

    fn delivered(&self) -> u64 {
        0
    }

    fn is_narrow(&self) -> bool {
        false
    }
}

impl Stream for RefCell<&[u8]> {
    fn read(&self, bytes: &mut [u8]) -> io::Result<usize> {
        self.read_scattered([bytes.into(), (&mut [][..]).into()])
    }

    fn read_scattered(&self, parts: [Room<'_>; 2]) -> io::Result<usize> {
        let mut rest = self.borrow_mut();
        let before = rest.len();
        for part in parts {
            *rest = &rest[part.fill((*rest).into())..];
        }
        if before == 0 { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(before - rest.len()) }
    }
}
