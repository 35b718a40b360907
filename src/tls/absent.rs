//! Stands in for this folder without the cargo feature. Its types have no values, so all that uses them compiles away.

use std::io::{self, Write};

use crate::{Config, Error, Result};

pub(crate) enum Credentials {}

impl Credentials {
    pub fn load(_: &Config) -> Result<Self> {
        Err(Error::invalid("this program cannot encrypt: build it with nearwire's cargo feature `tls`"))
    }

    pub fn own_name(&self) -> Option<String> {
        match *self {}
    }

    pub fn dial(&self, _: Option<&str>) -> Result<Session, String> {
        match *self {}
    }

    pub fn accept(&self) -> Result<Session, String> {
        match *self {}
    }
}

pub(crate) enum Session {}

impl Session {
    pub fn is_handshaking(&self) -> bool {
        match *self {}
    }

    pub fn wanted(&self) -> usize {
        match *self {}
    }

    pub fn seal(&mut self, _: &[u8]) -> io::Result<()> {
        match *self {}
    }

    pub fn write_to(&mut self, _: &mut impl Write) -> io::Result<()> {
        match *self {}
    }

    pub fn open(&mut self, _: &[u8], _: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        match *self {}
    }

    pub fn binding(&self, _: &[u8]) -> Option<[u8; 32]> {
        match *self {}
    }

    pub fn peer_name(&self) -> Option<String> {
        match *self {}
    }
}
