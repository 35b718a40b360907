//! What travels over a queue pair. Each packet is one send, described by its 32 bits of immediate data.

/// The largest packet, and the size of each buffer in the pools. It is also the largest MTU, so a NIC would cut
/// anything longer itself.
pub const PACKET: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Nothing but the immediate data.
    Credit,
    /// A frame's header and the start of its payload.
    First,
    /// The next bytes of the payload.
    More,
    /// A [`RemoteBuffer`] with the next bytes of the payload, for the receiver to read.
    Advertise,
    /// The receiver has read this many bytes of the payload (a `u32`).
    ReadDone,
    /// As `ReadDone`, and it wants the rest sent.
    ReadDeclined,
    /// As `Advertise`, to be read over the second path.
    AdvertiseSecond,
}

/// A packet's immediate data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Immediate {
    pub kind: Kind,
    /// The sender has run out of credits with this packet.
    pub starved: bool,
    pub credits: u8,
    /// How many packets the sender has received, modulo 2^16.
    pub received: u16,
}

impl Immediate {
    pub fn encode(self) -> u32 {
        let [low, high] = self.received.to_le_bytes();
        u32::from_ne_bytes([self.kind as u8 | u8::from(self.starved) << 7, self.credits, low, high])
    }

    pub fn decode(bits: u32) -> Option<Immediate> {
        use Kind::*;
        let [first, credits, low, high] = bits.to_ne_bytes();
        let kind = *[Credit, First, More, Advertise, ReadDone, ReadDeclined, AdvertiseSecond]
            .get(usize::from(first & 0x7f))?;
        Some(Immediate { kind, starved: first >> 7 != 0, credits, received: u16::from_le_bytes([low, high]) })
    }
}

/// Registered memory that the peer may read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteBuffer {
    pub address: u64,
    pub key: u32,
    pub len: u32,
}

impl RemoteBuffer {
    pub fn encode(self) -> [u8; 16] {
        (u128::from(self.address) | u128::from(self.key) << 64 | u128::from(self.len) << 96).to_le_bytes()
    }

    pub fn decode(bytes: [u8; 16]) -> RemoteBuffer {
        let bits = u128::from_le_bytes(bytes);
        RemoteBuffer { address: bits as u64, key: (bits >> 64) as u32, len: (bits >> 96) as u32 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::recordings::{assert_recorded, recorded};

    #[test]
    fn immediates_and_remote_buffers_survive_the_wire_and_junk_does_not() {
        for kind in [Kind::Credit, Kind::First, Kind::More, Kind::Advertise, Kind::ReadDone, Kind::ReadDeclined] {
            let immediate = Immediate { kind, starved: kind == Kind::More, credits: 200, received: 0xfedc };
            assert_eq!(Immediate::decode(immediate.encode()), Some(immediate));
        }
        let remote = RemoteBuffer { address: u64::MAX - 1, key: 7, len: 1 << 31 };
        assert_eq!(RemoteBuffer::decode(remote.encode()), remote);
        assert_eq!(Immediate::decode(u32::from_ne_bytes([7, 0, 0, 0])), None);
    }

    #[test]
    fn the_recorded_immediates_and_remote_buffer_hold() {
        let immediates = [Kind::Credit, Kind::First, Kind::More, Kind::Advertise, Kind::ReadDone, Kind::ReadDeclined]
            .map(|kind| Immediate { kind, starved: kind == Kind::More, credits: 200, received: 0xfedc });
        assert_recorded("rdma.labels", immediates.map(|immediate| immediate.encode().to_ne_bytes()).as_flattened());
        let second = Immediate { kind: Kind::AdvertiseSecond, ..immediates[0] };
        assert_recorded("rdma.second-path", &second.encode().to_ne_bytes());
        assert_eq!(Immediate::decode(second.encode()), Some(second));
        let remote = RemoteBuffer { address: 0x7f00_0000_3000, key: 0x1234, len: 512 << 10 };
        assert_recorded("rdma.loan", &remote.encode());
        assert_eq!(RemoteBuffer::decode(recorded("rdma.loan").try_into().unwrap()), remote);
        assert_eq!(PACKET, 4096);
    }
}
