//! A server's functions, by the numbers of their methods.

use std::fmt;

use foldhash::HashMap;

use crate::{IncomingCall, Reply};

type Handler<S> = Box<dyn for<'a> Fn(&'a mut S, &mut IncomingCall) -> Reply<'a> + Send + Sync>;

/// Functions that answer calls from a state `S`, by method. It serves any kind of endpoint.
///
/// ```
/// # use nearwire::{Config, Endpoint, Handlers};
/// # let mut server = Endpoint::with_config(Config::new().interfaces(["lo"]))?;
/// # let me = server.connect(&server.address().clone())?;
/// const APPEND: u32 = 1;
/// let handlers = Handlers::new().on(APPEND, |log: &mut Vec<u8>, call| {
///     log.extend(&call.payload);
///     (&log[..]).into()
/// });
/// # let request = server.start_call(&me, APPEND, "x");
///
/// let (mut log, mut call) = (Vec::new(), server.next_call()?);
/// let reply = handlers.run(&mut log, &mut call);
/// server.reply(call.responder, reply)?;
/// # assert_eq!(server.wait(request)?.into_bytes()?, b"x");
/// # Ok::<(), nearwire::Error>(())
/// ```
pub struct Handlers<S>(HashMap<u32, Handler<S>>);

impl<S> Handlers<S> {
    /// No handlers.
    pub fn new() -> Self {
        Self(HashMap::default())
    }

    /// Adds the handler for a method, in place of any other. Its reply may borrow from the state, and it may take the
    /// call's bytes.
    #[must_use]
    pub fn on(
        mut self,
        method: u32,
        handler: impl for<'a> Fn(&'a mut S, &mut IncomingCall) -> Reply<'a> + Send + Sync + 'static,
    ) -> Self {
        self.0.insert(method, Box::new(handler));
        self
    }

    /// Runs the call's handler. If there is none, the reply is an error that says so.
    pub fn run<'a>(&self, state: &'a mut S, call: &mut IncomingCall) -> Reply<'a> {
        match self.0.get(&call.method) {
            Some(handler) => handler(state, call),
            None => Reply::none("it has no handler for that method"),
        }
    }
}

impl<S> Default for Handlers<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> fmt::Debug for Handlers<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
