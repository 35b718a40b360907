//! What Python passes, checked and converted.

use std::time::{Duration, Instant};

use nearwire::{Config, PeerId, Source};
use pyo3::{
    exceptions::{PyOverflowError, PyTypeError},
    prelude::*,
    types::PyBytes,
};

use crate::{
    error::{Failure, invalid},
    values,
};

/// No clock overflows at this, and nobody waits for it.
const FOREVER: Duration = Duration::from_secs(100 * 365 * 86_400);

pub fn wrong_type(given: &Bound<'_, PyAny>, wanted: &str) -> PyErr {
    let name = given.get_type().name().map_or_else(|_| "that".into(), |name| name.to_string());
    PyTypeError::new_err(format!("{wanted}, not {name}"))
}

/// Anything with `__index__`, such as NumPy's integers.
pub fn number<'py, T: FromPyObjectOwned<'py>>(given: &Bound<'py, PyAny>, what: &str) -> PyResult<T> {
    given.extract::<T>().map_err(|error| match error.into().is_instance_of::<PyOverflowError>(given.py()) {
        true => invalid(format_args!("{what} must fit a {}, and {given} does not", std::any::type_name::<T>())),
        false => wrong_type(given, &format!("{what} must be an int")),
    })
}

/// Declares the type of an argument, with the function that converts it.
macro_rules! argument {
    ($(#[$attribute:meta])* $name:ident($inner:ty) = |$given:ident| $convert:expr) => {
        $(#[$attribute])*
        #[derive(Clone, Copy)]
        pub struct $name(pub $inner);

        impl FromPyObject<'_, '_> for $name {
            type Error = PyErr;

            #[inline]
            fn extract($given: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
                $convert.map(Self)
            }
        }
    };
}
pub(crate) use argument;

argument!(Length(usize) = |given| number(&given, "a length or a count"));
argument!(Offset(u64) = |given| number(&given, "an offset"));
argument!(Method(u32) = |given| number(&given, "a method"));

argument! {
    To(PeerId) = |given| match given.cast::<values::Peer>() {
        Ok(peer) => Ok(peer.get().id),
        Err(_) => Err(wrong_type(&given, "a peer must be a Peer, as from `connect`, `status.source` or `job.peers[rank]`")),
    }
}

argument! {
    Sender(Source) = |given| match given.is_none() {
        true => Ok(Source::Any),
        false => given.extract().map(|To(peer)| peer.into()),
    }
}

argument! {
    Label(nearwire::Tag) = |given| match given.cast::<values::Tag>() {
        Ok(tag) => Ok(tag.get().0),
        Err(_) => number::<u64>(&given, "a tag").map(Into::into),
    }
}

argument! {
    Wanted(nearwire::Filter) = |given| match given.cast::<values::Filter>() {
        Ok(filter) => Ok(filter.get().filter),
        Err(_) if given.is_none() => Ok(nearwire::Filter::ANY),
        Err(_) => given.extract().map(|Label(tag)| tag.into()),
    }
}

argument! {
    /// Seconds, or `None`.
    Timeout(Option<Duration>) = |given| match given.extract::<Option<f64>>() {
        Ok(None) => Ok(None),
        Ok(Some(seconds)) if seconds >= 0.0 => Ok(Duration::try_from_secs_f64(seconds).ok().filter(|&it| it < FOREVER)),
        Ok(Some(seconds)) => Err(invalid(format_args!("a timeout cannot be {seconds}. Give None to wait for ever"))),
        Err(_) => Err(wrong_type(&given, "a timeout must be a number of seconds or None")),
    }
}

impl Timeout {
    pub const NONE: Self = Self(None);

    #[inline]
    pub fn deadline(self) -> Option<Instant> {
        self.0.map(|timeout| Instant::now() + timeout)
    }

    pub fn or_forever(self) -> Duration {
        self.0.unwrap_or(FOREVER)
    }
}

/// The value that `name` has among the `choices`.
pub fn choice<T: Copy>(what: &str, name: &str, choices: &[(&str, T)]) -> PyResult<T> {
    choices.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|&(_, value)| value).ok_or_else(|| {
        let known = Vec::from_iter(choices.iter().map(|(known, _)| *known));
        invalid(format_args!("{what} cannot be {name:?}; it is one of {}", known.join(", ")))
    })
}

/// The environment's settings, with these over them. A value is text, or for the key it may be bytes.
pub fn config(settings: Vec<(String, Bound<'_, PyAny>)>) -> PyResult<Config> {
    settings.iter().try_fold(Config::from_env().map_err(Failure::from)?, |config, (name, value)| {
        match value.cast::<PyBytes>() {
            Ok(key) if name == "key" => Ok(config.key(key.as_bytes())),
            _ => Ok(config.set(name, value.extract()?).map_err(Failure::from)?),
        }
    })
}
