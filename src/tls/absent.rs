//! Stands in for this folder without the cargo feature. Its types have no values, so all that uses them compiles away.

use std::{
    convert::Infallible,
    io::{self, Write},
};

use crate::{Config, Error, Result};

pub(crate) struct Credentials(Infallible);

impl Credentials {
    pub fn load(_: &Config) -> Result<Self> {
        Err(Error::invalid("this program cannot encrypt: build it with nearwire's cargo feature `tls`"))
    }

    pub fn own_name(&self) -> Option<String> {
        match self.0 {}
    }

    pub fn dial(&self, _: Option<&str>) -> Result<Session, String> {
        match self.0 {}
    }

    pub fn accept(&self) -> Result<Session, String> {
        match self.0 {}
    }
}

pub(crate) struct Session(Infallible);

impl Session {
    pub fn is_handshaking(&self) -> bool {
        match self.0 {}
    }

    pub fn wanted(&self) -> usize {
        match self.0 {}
    }

    pub fn seal(&mut self, _: &[u8]) -> io::Result<()> {
        match self.0 {}
    }

    pub fn write_to(&mut self, _: &mut impl Write) -> io::Result<()> {
        match self.0 {}
    }

    pub fn open(&mut self, _: &[u8], _: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        match self.0 {}
    }

    pub fn binding(&self, _: &[u8]) -> Option<[u8; 32]> {
        match self.0 {}
    }

    pub fn peer_name(&self) -> Option<String> {
        match self.0 {}
    }
}
