//! TLS in a build without the `tls` feature: every handshake is refused.

use std::io::{self, IoSlice};

use exuvia_link::{Cause, Endpoint};

/// TLS settings. There are none without the `tls` feature.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Tls;

/// The TLS state of one socket. It cannot be made without the `tls` feature.
#[derive(Debug)]
pub enum TlsSession {}

impl Tls {
    /// Fails, saying which feature is missing.
    pub fn session(&self, _endpoint: &Endpoint) -> Result<TlsSession, Cause> {
        let problem = "this build has no TLS; enable Exuvia's `tls` feature";
        Err(Cause::Tls(problem.into()))
    }
}

impl TlsSession {
    pub(crate) fn handshake<S>(&mut self, _: &mut S) -> io::Result<()> {
        match *self {}
    }

    pub(crate) fn read<S>(&mut self, _: &mut S, _: &mut [u8]) -> io::Result<usize> {
        match *self {}
    }

    pub(crate) fn write<S>(&mut self, _: &mut S, _: &[IoSlice<'_>]) -> io::Result<usize> {
        match *self {}
    }

    pub(crate) fn send<S>(&mut self, _: &mut S) -> io::Result<()> {
        match *self {}
    }

    pub(crate) fn close(&mut self) {
        match *self {}
    }
}
