//! The links that cross a network, and so can carry a session.

use super::{
    Capabilities, Fault,
    tcp::TcpLink,
    verbs::{InDoubt, VerbsLink},
};
use crate::{
    buffer::Span,
    session::Unacknowledged,
    wire::{Header, Inbox, Kind, LastFrame, Sent, Sink},
};

pub(crate) enum Carrier {
    Tcp(TcpLink),
    Rdma(Box<VerbsLink>),
}

/// What a carrier leaves when it is stopped. All but the fault are a NIC's.
#[derive(Default)]
pub(super) struct Remains {
    pub fault: Option<Fault>,
    pub unacknowledged: Option<Unacknowledged>,
    pub in_doubt: Option<InDoubt>,
    pub nic_position: Option<u32>,
}

impl Sink for Carrier {
    #[inline]
    fn send(&mut self, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        match self {
            Self::Tcp(link) => link.send(header, payload, progress),
            Self::Rdma(link) => link.send(header, payload, progress),
        }
    }

    fn put_ahead(&mut self, header: Header) -> bool {
        let Self::Tcp(link) = self else { return false };
        link.put_ahead(header);
        true
    }

    fn delivered(&self) -> u64 {
        match self {
            Self::Tcp(link) => link.delivered(),
            Self::Rdma(link) => link.delivered(),
        }
    }

    fn is_narrow(&self) -> bool {
        false
    }
}

impl Carrier {
    #[inline]
    pub(super) fn capabilities(&self) -> Capabilities {
        let with_socket = Capabilities { is_connected: true, has_descriptor: true, ..Capabilities::default() };
        match self {
            Self::Tcp(link) => Capabilities { is_costly_to_poll: true, is_long: link.is_long(), ..with_socket },
            Self::Rdma(_) => Capabilities { is_one_sided: true, ..with_socket },
        }
    }

    pub(super) fn on_nic(&self) -> Option<&VerbsLink> {
        if let Self::Rdma(link) = self { Some(link) } else { None }
    }

    #[inline]
    pub(super) fn poll(
        &mut self,
        inbox: &mut impl Inbox,
        scratch: &mut Vec<u8>,
        is_ready: bool,
    ) -> Result<bool, Fault> {
        match self {
            Self::Tcp(link) => link.poll(inbox, scratch),
            Self::Rdma(link) if is_ready => link.on_ready(inbox),
            Self::Rdma(link) => link.poll(inbox),
        }
    }

    #[inline]
    pub(super) fn flush(&mut self) -> Result<bool, Fault> {
        match self {
            Self::Tcp(link) => Ok(link.flush()),
            Self::Rdma(link) => link.flush(),
        }
    }

    pub(super) fn trim(&mut self) -> bool {
        if let Self::Tcp(link) = self { link.trim() } else { false }
    }

    pub(super) fn is_settled(&self) -> bool {
        match self {
            Self::Tcp(link) => link.is_settled(),
            Self::Rdma(link) => link.is_settled(),
        }
    }

    pub(super) fn progress_count(&self) -> u64 {
        match self {
            Self::Tcp(link) => link.progress_count(),
            Self::Rdma(link) => link.progress_count(),
        }
    }

    pub(super) fn send_last(&mut self, frames: &[LastFrame]) -> Option<Vec<u8>> {
        let (header, payload, _) = frames.last()?;
        match self {
            Self::Tcp(link) => Some(link.send_last(frames)),
            Self::Rdma(link) => header.is(Kind::Disconnect).then(|| link.send_last(*header, payload)),
        }
    }

    /// Passes on all that has arrived. The carrier is of no further use.
    pub(super) fn stop(&mut self, inbox: &mut impl Inbox) -> Remains {
        /// Far more than a socket holds. The bound is for a peer that goes on sending.
        const MOST_READS: usize = 1024;
        match self {
            Self::Tcp(link) => {
                let mut scratch = Vec::new();
                let mut reads = std::iter::repeat_with(|| link.poll(inbox, &mut scratch)).take(MOST_READS);
                Remains {
                    fault: reads.find(|read| !matches!(read, Ok(true))).and_then(Result::err),
                    ..Remains::default()
                }
            }
            Self::Rdma(link) => Remains {
                fault: link.stop(inbox),
                unacknowledged: Some(link.unacknowledged()),
                in_doubt: Some(link.transfers_in_doubt()),
                nic_position: link.nic_position(),
            },
        }
    }
}
