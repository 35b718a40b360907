//! The task that answers `nearwire top`. An endpoint that cannot have it works all the same.

use std::{io, rc::Rc};

use super::context::Context;
use crate::{
    inspect::Server,
    log::log,
    sys::{Interest, limits},
};

pub(super) fn open() -> Option<Server> {
    Server::open().inspect_err(warn).ok()
}

pub(super) async fn serve(context: Rc<Context>, server: Server) {
    if let Err(error) = context.reactor.watch(&server, Interest::Input) {
        return warn(&error);
    }
    loop {
        context.reactor.pause(None).await;
        if let Err(error) = server.answer(&context.common.stats, &context.common.profile.name) {
            return warn(&error);
        }
    }
}

fn warn(error: &io::Error) {
    log!(WARN, "`nearwire top` will not see this endpoint: {}", limits::explain(error));
}
