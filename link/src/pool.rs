//! The servers that a client may connect to.

use alloc::vec::Vec;

use crate::Endpoint;

/// A server may advertise any number of others. No real cluster comes near this.
const MAX_DISCOVERED: usize = 1024;

/// An endpoint, with whatever else its URL said, such as a login.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server<T> {
    /// Where it is.
    pub endpoint: Endpoint,
    /// What the protocol needs to know about it.
    pub detail: T,
}

/// The configured servers followed by the discovered ones, taken in turn.
#[derive(Debug)]
pub struct Pool<T> {
    servers: Vec<Server<T>>,
    configured: usize,
    current: usize,
}

impl<T> Pool<T> {
    /// A pool that starts at `first`.
    pub fn new(first: Server<T>, others: impl IntoIterator<Item = Server<T>>) -> Self {
        let servers: Vec<_> = [first].into_iter().chain(others).collect();
        Self {
            configured: servers.len(),
            servers,
            current: 0,
        }
    }

    /// The server in use, or the next to be tried.
    pub fn current(&self) -> &Server<T> {
        &self.servers[self.current]
    }

    /// Every server.
    pub fn servers(&self) -> &[Server<T>] {
        &self.servers
    }

    /// Every server's endpoint, for changing its settings.
    pub fn endpoints_mut(&mut self) -> impl Iterator<Item = &mut Endpoint> {
        self.servers.iter_mut().map(|server| &mut server.endpoint)
    }

    /// Replaces the discovered servers, and returns the endpoints that are new. Configured servers
    /// and the current one always stay.
    pub fn discover(&mut self, advertised: impl IntoIterator<Item = Server<T>>) -> Vec<Endpoint> {
        let mut before = self.servers.split_off(self.configured);
        if let Some(index) = self.current.checked_sub(self.configured) {
            self.servers.push(before.remove(index));
            self.current = self.configured;
        }
        let mut added = Vec::new();
        for server in advertised.into_iter().take(MAX_DISCOVERED) {
            let same = |known: &Server<T>| known.endpoint.same_address(&server.endpoint);
            if self.servers.iter().any(same) {
                continue;
            }
            if !before.iter().any(same) {
                added.push(server.endpoint.clone());
            }
            self.servers.push(server);
        }
        added
    }

    pub(crate) fn shuffle(&mut self, rng: &mut fastrand::Rng) {
        rng.shuffle(&mut self.servers);
    }

    pub(crate) fn advance(&mut self) {
        self.current = (self.current + 1) % self.servers.len();
    }
}
