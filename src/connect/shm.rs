//! Negotiating shared memory, in a file or a memfd: one side creates a segment, and the other opens it.

use std::{
    fs::File,
    io,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::Path,
};

use super::{
    control::ControlError,
    negotiation::{Negotiation, NewLink, TransportError},
};
use crate::{
    RouteKind,
    log::log,
    ring::Fencing,
    sys::{
        Mapping,
        cross_memory::CookieRef,
        host,
        segment::{self, Segment, SegmentResult, Writers},
    },
    transport::{
        AnyLink,
        shm::{
            LocalPeer, ShmLink,
            layout::{self, Side},
        },
    },
    wire::setup::SegmentOffer,
};

const NO_DIRECTORY: &str = "has NEARWIRE_SHM_DIR=none";

pub(super) async fn create(negotiation: &mut Negotiation<'_, '_>, kind: RouteKind) -> Result<NewLink, TransportError> {
    let (segment, directory) = create_file(negotiation, kind)?;
    let (mapping, offer) = prepare(&segment, directory).map_err(|why| negotiation.surprising(kind, &why))?;
    let descriptor = offer.name.is_empty().then(|| segment.file().as_fd());
    log!(DEBUG, "segment: offer it to {}", negotiation.control.peer_name);
    negotiation.offer(kind, offer.encode(), descriptor).await?;
    Ok(new_link(negotiation, mapping, Side::Creator, &offer))
}

/// The file, and its directory, which is empty for a memfd.
fn create_file(negotiation: &Negotiation<'_, '_>, kind: RouteKind) -> Result<(Segment, String), TransportError> {
    let (ours, theirs) = (&negotiation.context.boot_id, &negotiation.theirs.boot_id);
    if !ours.is_empty() && !theirs.is_empty() && ours != theirs {
        return Err(negotiation.expected(kind, "is on another machine than its peer"));
    }
    let created = match (kind, negotiation.control.credentials, &negotiation.context.common.config.shm_dir) {
        (RouteKind::Memfd, None, _) => {
            return Err(negotiation
                .expected(kind, "is in another network namespace than its peer, and so cannot pass it a descriptor"));
        }
        (RouteKind::Memfd, Some(_), _) => Segment::memfd().map(|segment| (segment, String::new())),
        (_, _, None) => return Err(negotiation.expected(kind, NO_DIRECTORY)),
        (_, Some(other), _) if !host::is_own_user(other.uid) => {
            return Err(negotiation
                .expected(kind, "runs as another user than its peer, and a file cannot be sealed against shrinking"));
        }
        (_, credentials, Some(directory)) => {
            let create = if credentials.is_some() { Segment::unnamed } else { Segment::named };
            create(directory).map(|segment| (segment, directory.display().to_string()))
        }
    };
    created.map_err(|why| negotiation.surprising(kind, &why))
}

fn prepare(segment: &Segment, directory: String) -> SegmentResult<(Mapping, SegmentOffer)> {
    let reserved = layout::reserved_len();
    let len = if segment::longest_file() >= layout::FULL_LEN as u64 { layout::FULL_LEN } else { reserved };
    segment.reserve(len, reserved)?;
    segment.seal(Writers::Anybody)?;
    let mapping = segment.map(len, reserved)?;
    let describe = || io::Result::Ok((u128::from_le_bytes(host::random()?), segment.file().metadata()?));
    let (nonce, file) = describe().map_err(|error| format!("cannot describe the segment: {error}"))?;
    layout::write_header(&mapping, nonce);
    log!(DEBUG, "segment: write the header: done");
    let name = segment.name().unwrap_or_default().into();
    Ok((
        mapping,
        SegmentOffer { len: len as u64, nonce, directory, name, device: file.dev(), owner: file.uid().into() },
    ))
}

pub(super) fn open(
    negotiation: &mut Negotiation<'_, '_>,
    kind: RouteKind,
    details: &[u8],
) -> Result<NewLink, TransportError> {
    let offer = SegmentOffer::decode(details).ok_or(ControlError::Malformed)?;
    let segment = match (&negotiation.context.common.config.shm_dir, negotiation.control.descriptor.take()) {
        (None, _) if kind == RouteKind::ShmFile => return Err(negotiation.expected(kind, NO_DIRECTORY)),
        (_, Some(descriptor)) => Segment::received(descriptor.map(File::from), &offer.directory),
        (Some(directory), None) => {
            match Segment::open(directory, &offer.name, |error| advice(directory, &offer, error)) {
                Err(why) if is_another_mount(directory, &offer) => return Err(negotiation.expected(kind, &why)),
                opened => opened,
            }
        }
        (None, None) => return Err(ControlError::Malformed.into()),
    };
    let mapping = segment.and_then(|segment| check_and_map(&segment, kind, &offer));
    Ok(new_link(negotiation, mapping.map_err(|why| negotiation.surprising(kind, &why))?, Side::Opener, &offer))
}

fn check_and_map(segment: &Segment, kind: RouteKind, offer: &SegmentOffer) -> SegmentResult<Mapping> {
    let (len, reserved) = (offer.len as usize, layout::reserved_len());
    if len != reserved && len != layout::FULL_LEN {
        return Err(format!("was offered a segment of {len} bytes, which is no length that it knows"));
    }
    if kind == RouteKind::Memfd && !segment.is_sealed() {
        return Err("was offered a memfd that is not sealed against shrinking".into());
    }
    let mapping = segment.map(len, reserved)?;
    let checked = layout::check_header(&mapping, offer.nonce);
    log!(
        DEBUG,
        "segment: check the version and the nonce: {}",
        checked.as_ref().map_or_else(String::as_str, |()| "done")
    );
    checked.map(|()| mapping)
}

fn is_another_mount(directory: &Path, offer: &SegmentOffer) -> bool {
    directory.metadata().map_or(true, |found| found.dev() != offer.device)
}

/// The creator made the file before it offered it and is still there, so few causes are left. This tells them apart.
fn advice(directory: &Path, offer: &SegmentOffer, error: &io::Error) -> String {
    let (here, there) = (directory.display(), &offer.directory);
    match error.kind() {
        _ if is_another_mount(directory, offer) => format!(
            "Its {here} is a different mount from the creator's {there}. \
             If both are on one machine, give them one (`docker run --ipc`, or NEARWIRE_SHM_DIR)"
        ),
        io::ErrorKind::NotFound if Path::new(there) != directory => {
            format!("The creator made it in {there}. Give both the same NEARWIRE_SHM_DIR")
        }
        io::ErrorKind::NotFound => "The creator made it on this same mount, so something removed the name: \
             look for systemd's RemoveIPC or a clean-up script"
            .into(),
        io::ErrorKind::PermissionDenied => format!(
            "The creator runs as user {}, and this process as user {}. Run both as one user, or in one network namespace",
            offer.owner,
            host::user()
        ),
        _ => String::new(),
    }
}

fn new_link(negotiation: &Negotiation<'_, '_>, mapping: Mapping, side: Side, offer: &SegmentOffer) -> NewLink {
    let (context, theirs) = (negotiation.context, negotiation.theirs);
    let peer = LocalPeer {
        // The kernel's number is right in any pid namespace. The peer's own is checked against its cookie.
        pid: negotiation.control.credentials.map_or(theirs.profile.pid as i32, |credentials| credentials.pid),
        cookie: CookieRef { address: theirs.cookie.0, complement: theirs.cookie.1 },
        fencing: match context.common.has_barrier && theirs.has_barrier {
            true if theirs.is_extended => Fencing::AsWaived,
            true => Fencing::Sleeper,
            false => Fencing::Both,
        },
        has_cells: theirs.is_extended,
    };
    let detail = match (offer.directory.as_str(), offer.name.is_empty()) {
        ("", _) => "sealed and passed by descriptor".into(),
        (directory, true) => format!("in {directory}, passed by descriptor"),
        (directory, false) => format!("in {directory}, opened by name"),
    };
    (
        AnyLink::Shm(ShmLink::new(mapping, side, negotiation.control.socket.clone(), peer, context.bulk_pool.clone())),
        detail,
    )
}
