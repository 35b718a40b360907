//! A session whose peer sends any frames, acknowledgements, positions and replays, between any breaks.

use super::{
    assert_printable,
    input::{Input, pattern},
    stream::Pipe,
};
use crate::{
    Result,
    buffer::{Room, Span},
    session::{Bounds, Session},
    wire::{Header, Inbox, Kind, Sent, WHOLE_FRAME, WholeFrames},
};

const BOUNDS: Bounds =
    Bounds { window: 20_000, acknowledge_every: 3000, quantum: 5000, longest_copy: 2000, stored: 100_000 };
const MOST_STEPS: usize = 200;

/// Keeps the stream that it is given, and panics if that breaks the contract of an [`Inbox`].
#[derive(Default)]
pub(crate) struct Recorder {
    pub bytes: Vec<u8>,
    remaining: usize,
    room: Vec<u8>,
}

impl Inbox for Recorder {
    fn take_expected(&mut self, frames: &mut impl WholeFrames) -> bool {
        assert_eq!(self.remaining, 0);
        frames.take_first(|header, payload| header.is(Kind::Eager).then(|| self.frame(header, payload))).is_some()
    }

    fn frame(&mut self, header: Header, first: Span<'_>) -> Result<()> {
        if header.is(Kind::Disconnect) || header.is(Kind::Bye) {
            return Err(crate::Error::protocol("it has left"));
        }
        assert!(self.remaining == 0 && (first.len() == header.len() || header.len() > WHOLE_FRAME));
        self.bytes.extend(header.with_mark(0).to_bytes());
        self.remaining = header.len();
        if first.len() > 0 { self.more(first) } else { Ok(()) }
    }

    fn more(&mut self, piece: Span<'_>) -> Result<()> {
        assert!((1..=self.remaining).contains(&piece.len()));
        self.remaining -= piece.len();
        piece.append_to(&mut self.bytes);
        Ok(())
    }

    fn room(&mut self) -> Option<Room<'_>> {
        self.room.resize(self.remaining.min(3000), 0);
        (self.remaining > 0).then(|| self.room[..].as_mut().into())
    }

    fn filled(&mut self, len: usize) -> Result<()> {
        let room = std::mem::take(&mut self.room);
        self.more(room[..len].into())
    }

    fn is_sated(&self) -> bool {
        false
    }
}

/// Whatever the peer does, the protocol gets frames in its contract's form, and what is kept stays bounded.
pub fn session(bytes: &[u8]) {
    let (input, mut scene) = (&mut Input(bytes), Scene::new());
    for _ in 0..MOST_STEPS {
        if let Err(error) = scene.step(input) {
            return assert_printable(error);
        }
        assert!(scene.session.kept() <= BOUNDS.window + Header::LEN + (64 << 10));
        if input.is_empty() {
            return;
        }
    }
}

struct Scene {
    session: Session,
    inbox: Recorder,
    /// To the peer, and from it.
    link: Option<(Pipe, Pipe)>,
    /// The length of the frame that is leaving, and its progress.
    leaving: Option<(usize, usize)>,
}

impl Scene {
    fn new() -> Self {
        Self {
            session: Session::new(BOUNDS, true),
            inbox: Recorder::default(),
            link: Some(Default::default()),
            leaving: None,
        }
    }

    fn step(&mut self, input: &mut Input<'_>) -> Result<()> {
        let Self { session, inbox, link, leaving } = self;
        match (input.below(8), link.as_mut()) {
            (0 | 1, link) => {
                let (len, progress) = leaving.get_or_insert_with(|| (input.size(), 0));
                let (header, payload) = (Header::new(Kind::Data, *len, 0, 0), pattern(0, *len));
                if session.send(link.map(|(to_peer, _)| to_peer), header, payload.into(), progress) != Sent::Blocked {
                    *leaving = None;
                }
            }
            (2, None) => drop(session.deliver_stored(inbox)?),
            (2 | 3, Some((to_peer, from_peer))) => {
                session.deliver_stored(inbox)?;
                session.receive(inbox, |inbox| from_peer.deliver(input.size(), inbox))?;
                session.acknowledge(to_peer);
            }
            (4..=6, Some((_, from_peer))) => {
                let header = any_header(input);
                from_peer.push(header, pattern(1, header.len()).into());
            }
            (_, Some((to_peer, from_peer))) => {
                from_peer.deliver(input.size(), &mut session.store())?;
                session.link_broke(to_peer, None);
                *link = None;
            }
            (3, None) => session.replayed(&any_header(input).to_bytes())?,
            (4, None) => session.replayed(input.bytes())?,
            (_, None) => {
                let mut position = input.number();
                while let len @ 1.. = session.replay(position, 16_000)?.len() {
                    position += len as u64;
                }
                session.link_made(position, true);
                *link = Some(Default::default());
            }
        }
        Ok(())
    }
}

fn any_header(input: &mut Input<'_>) -> Header {
    let kind = input.pick(&[Kind::Eager, Kind::Data, Kind::Ack, Kind::Rest, Kind::Eager, Kind::Disconnect]);
    let len = if input.flag() { input.size() } else { 0 };
    Header::new(kind.unwrap_or(Kind::Eager), len, input.number(), 0).with_option(input.flag())
}
