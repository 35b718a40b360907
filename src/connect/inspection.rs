//! The task that answers `nearwire top`. An endpoint that cannot have it works all the same.

use std::{io, rc::Rc};

use super::context::Context;
use crate::{
    inspect::Responder,
    log::log,
    sys::{Interest, limits},
};

pub(super) fn open() -> Option<Responder> {
    Responder::open().inspect_err(warn).ok()
}

pub(super) async fn serve(context: Rc<Context>, responder: Responder) {
    if let Err(error) = context.reactor.watch(&responder, Interest::Input) {
        return warn(&error);
    }
    loop {
        context.reactor.pause(None).await;
        if let Err(error) = responder.answer(&context.common.stats, &context.common.profile.name) {
            return warn(&error);
        }
    }
}

fn warn(error: &io::Error) {
    log!(WARN, "`nearwire top` will not see this endpoint: {}", limits::explain(error));
}
