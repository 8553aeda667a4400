//! The WebSocket layer of a build without the `websocket` feature: it cannot be made.

use std::io::{self, IoSlice};

use exuvia_link::{Cause, Endpoint};

pub(super) enum WebSocket {}

impl WebSocket {
    pub(super) fn new(_: &Endpoint, _: &str) -> Result<Self, Cause> {
        let problem = "this build has no WebSocket; enable Exuvia's `websocket` feature";
        Err(Cause::Io(problem.into()))
    }

    pub(super) fn has_started(&self) -> bool {
        match *self {}
    }

    pub(super) fn read<S>(&mut self, _: &mut S, _: &mut [u8]) -> io::Result<usize> {
        match *self {}
    }

    pub(super) fn write<S>(&mut self, _: &mut S, _: &[IoSlice<'_>]) -> io::Result<usize> {
        match *self {}
    }

    pub(super) fn flush<S>(&mut self, _: &mut S) -> io::Result<()> {
        match *self {}
    }

    pub(super) fn close<S>(&mut self, _: &mut S) {
        match *self {}
    }
}
