//! The work of `rate` and `stream`, by each kind of call: a window of non-blocking messages, and then an empty reply.

use anyhow::{Context, Result};
use nearwire::raw::Posted;
use nearwire::{Endpoint, PeerId};

use super::work::{BURST, BURST_ARRIVED};

pub const WINDOW: usize = 64;
const SHARED_WINDOW_BYTES: usize = 256 << 20;

pub struct Windows<'a> {
    pub endpoint: &'a mut Endpoint,
    pub peer: PeerId,
    pub leads: bool,
    pub bytes: usize,
    pub count: u64,
}

impl Windows<'_> {
    #[inline(always)]
    fn repeat(self, mut window: impl FnMut(&mut Endpoint) -> Result<()>) -> Result<()> {
        for _ in 0..self.count {
            window(self.endpoint)?;
            if self.leads {
                self.endpoint.recv(self.peer, BURST_ARRIVED, &mut [])?;
            } else {
                self.endpoint.send(self.peer, BURST_ARRIVED, &[])?;
            }
        }
        Ok(())
    }

    /// After an error, the endpoint must close before the buffers are used again.
    #[inline(never)]
    pub fn of_raw_calls(self, outgoing: &[u8], incoming: &mut [u8]) -> Result<()> {
        let Self { peer, leads, bytes, .. } = self;
        let (outgoing, incoming) = (outgoing[..bytes].as_ptr(), incoming[..bytes].as_mut_ptr());
        // SAFETY: the buffers hold `bytes`, and nothing here touches or frees them until every operation has ended or the
        // endpoint has closed. The raw API lets operations share a buffer.
        self.repeat(|endpoint| unsafe {
            match leads {
                true => raw_window(endpoint, |endpoint| endpoint.raw().send(peer, BURST, outgoing, bytes, 0)),
                false => raw_window(endpoint, |it| it.raw().recv(peer, BURST, incoming, bytes, 0).map(Posted::Pending)),
            }
        })
    }

    #[inline(never)]
    pub fn of_scopes(self, outgoing: &[u8], incoming: &mut [u8]) -> Result<()> {
        let Self { peer, leads, bytes, .. } = self;
        self.repeat(|endpoint| {
            let mut parts = incoming.chunks_mut(bytes.max(1)).take(WINDOW);
            Ok(endpoint.scope(|scope| match leads {
                true => (0..WINDOW).try_for_each(|_| scope.send(peer, BURST, &outgoing[..bytes]).map(drop)),
                false => parts.try_for_each(|part| scope.recv(peer, BURST, part).map(drop)),
            })?)
        })
    }

    #[inline(never)]
    pub fn of_requests(self, vectors: &mut Vec<Vec<u8>>) -> Result<()> {
        let Self { peer, leads, .. } = self;
        self.repeat(|endpoint| {
            for vector in vectors.drain(..) {
                if leads {
                    endpoint.start_send(peer, BURST, vector)
                } else {
                    endpoint.start_recv(peer, BURST, vector)
                };
            }
            for _ in 0..WINDOW {
                vectors.push(endpoint.wait_any()?.into_bytes()?);
            }
            Ok(())
        })
    }

    /// Each message has a buffer of its own, so a window of long ones goes in parts that fit the pool.
    #[inline(never)]
    pub fn of_shared_buffers(self) -> Result<()> {
        let Self { peer, leads, bytes, .. } = self;
        let part = (SHARED_WINDOW_BYTES / bytes.next_power_of_two()).clamp(1, WINDOW);
        self.repeat(|endpoint| {
            for _ in 0..WINDOW / part {
                for _ in 0..part {
                    if leads {
                        let outgoing = endpoint.take_buffer(bytes)?.freeze();
                        endpoint.start_send_buffer(peer, BURST, &outgoing);
                    } else {
                        endpoint.start_recv_buffer(peer, BURST);
                    }
                }
                for _ in 0..part {
                    endpoint.wait_any()?.result?;
                }
            }
            Ok(())
        })
    }
}

#[inline(always)]
fn raw_window(endpoint: &mut Endpoint, post: impl Fn(&mut Endpoint) -> nearwire::Result<Posted>) -> Result<()> {
    let mut pending = 0;
    for _ in 0..WINDOW {
        pending += usize::from(matches!(post(endpoint)?, Posted::Pending(_)));
    }
    for _ in 0..pending {
        endpoint.raw().wait_completion(None).context("a wait without a deadline ended early")?.result?;
    }
    Ok(())
}
