//! The task that answers `nearwire top`. An endpoint that cannot have it works all the same.

use std::{io, rc::Rc};

use super::station::Station;
use crate::{
    inspect::Responder,
    log::log,
    sys::{Interest, limits},
};

pub(super) fn open() -> Option<Responder> {
    Responder::open().inspect_err(warn).ok()
}

pub(super) async fn serve(station: Rc<Station>, responder: Responder) {
    if let Err(error) = station.reactor.watch(&responder, Interest::Input) {
        return warn(&error);
    }
    loop {
        station.reactor.pause(None).await;
        responder.answer(&station.common.stats, &station.common.profile.name);
    }
}

fn warn(error: &io::Error) {
    log!(WARN, "`nearwire top` will not see this endpoint: {}", limits::explain(error));
}
