//! Hands the library's `tracing` events to a binding, as lines of text.

use std::fmt::{self, Write};

use tracing::{Event, Level, Metadata, Subscriber, field::Field, span};

use crate::raw::Severity;

/// A binding has a copy of `tracing` to itself, so only an earlier call of this can have set a subscriber.
pub fn forward_to(sink: fn(Severity, String)) {
    let _ = tracing::subscriber::set_global_default(Forwarder(sink));
}

struct Forwarder(fn(Severity, String));

impl Subscriber for Forwarder {
    fn event(&self, event: &Event<'_>) {
        let severity = match *event.metadata().level() {
            Level::ERROR => Severity::Error,
            Level::WARN => Severity::Warn,
            Level::INFO => Severity::Info,
            _ => Severity::Debug,
        };
        let mut line = String::new();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| _ = write!(line, "{value:?}"));
        self.0(severity, line);
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
