//! Starting and stopping the connection manager's thread.

use std::{sync::Arc, thread::JoinHandle};

use super::{acceptor, common::Common, inspection, listeners, messages::Command, thread};
use crate::{
    Address, Config, Error, ErrorKind, Result,
    sys::{Moment, Poller, fork::Birth, host, limits, segment},
    tls::Credentials,
};

/// The endpoint's handle on its connection manager.
pub(crate) struct Manager {
    pub common: Arc<Common>,
    pub address: Address,
    thread: Option<JoinHandle<()>>,
    birth: Birth,
}

impl Manager {
    pub fn start(mut config: Config) -> Result<Self> {
        config.validate()?;
        config.devices.iter().try_for_each(|name| crate::transport::verbs::survey::check_device_name(name))?;
        let prepare = |error| limits::system_error("cannot open an endpoint", &error);
        // The program may change its directory before the files are read again.
        config.tls.make_absolute();
        let tls = config.encrypts().then(|| Credentials::load(&config)).transpose()?;
        let secret = config.secret.as_ref().map_or_else(host::random, |secret| Ok(secret.0)).map_err(prepare)?;
        let listeners = listeners::open(&config, secret)?;
        config.shm_dir.as_deref().inspect(|directory| segment::sweep(directory));
        let common = Arc::new(Common::new(config, secret, tls).map_err(prepare)?);
        let (address, poller, shared) = (listeners.address.clone(), Poller::new().map_err(prepare)?, common.clone());
        acceptor::keep_a_spare_descriptor();
        let server = inspection::open();
        let thread = host::spawn_without_signals("nearwire", move || thread::run(shared, poller, listeners, server));
        let thread = thread.map_err(|error| {
            let message = format!("cannot start the endpoint's thread: {}", limits::explain_thread_failure(&error));
            Error::new(ErrorKind::System, message).caused_by(&error)
        })?;
        Ok(Self { common, address, thread: Some(thread), birth: Birth::now() })
    }

    /// As [`stop`](Self::stop), without waiting. [`Report::Stopped`](super::Report::Stopped) follows.
    pub fn begin_stop(&self, linger_until: Moment) {
        self.common.commands.post(Command::Stop(linger_until));
    }

    /// Stops listening and dialling. Handshakes that the other side may think complete are finished first.
    pub fn stop(&mut self) {
        match self.thread.take() {
            // The thread was not forked with the rest.
            Some(thread) if self.birth.is_inherited() => std::mem::forget(thread),
            Some(thread) => {
                self.begin_stop(Moment::now());
                let _ = thread.join();
            }
            None => {}
        }
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        self.stop();
    }
}
