//! Connections over a loopback port, with two threads for each.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};
use std::thread::{self, JoinHandle, Thread};
use std::time::Instant;

use super::{Blocked, Server, Shared};
use crate::network::Network;
use crate::{Double, PeerId};

const BUFFER: usize = 64 << 10;

impl<B: Double> Server<B> {
    /// Serves `broker` on a free port of 127.0.0.1, in real time, for a client on any driver.
    pub fn loopback(broker: B) -> io::Result<Self> {
        let mut server = Self::new(broker, Instant::now);
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (address, stopped) = (port.local_addr()?, Arc::new(AtomicBool::new(false)));
        let (shared, stop) = (Arc::clone(&server.shared), Arc::clone(&stopped));
        let thread = thread::Builder::new().spawn(move || {
            let sockets = port.incoming().take_while(|_| !stop.load(Ordering::SeqCst));
            for socket in sockets.flatten() {
                let shared = Arc::clone(&shared);
                // A connection that cannot be served is closed, which its client reports.
                let _ = thread::Builder::new().spawn(move || serve(&shared, &socket));
            }
        })?;
        server.listener = Some(Listener {
            address,
            stopped,
            thread: Some(thread),
        });
        Ok(server)
    }
}

pub(super) struct Listener {
    pub(super) address: SocketAddr,
    stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        // Only a connection ends a blocking `accept`.
        if TcpStream::connect(self.address).is_ok() {
            self.thread.take().map(JoinHandle::join);
        }
    }
}

fn serve<B: Double>(shared: &Shared<B>, socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let peer = shared.change(Network::dial)?;
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = to_client(shared, peer, socket);
            // Closing with input unread would reset the socket, and might take the last bytes along.
            socket.shutdown(Shutdown::Write)
        });
        let _ = to_broker(shared, peer, socket);
        shared.change(|network| network.close(peer));
    });
    Ok(())
}

fn to_client<B: Double>(shared: &Shared<B>, peer: PeerId, mut to: &TcpStream) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER];
    loop {
        match block_on(shared, |network| network.read(peer, &mut buffer))? {
            0 => return Ok(()),
            count => to.write_all(&buffer[..count])?,
        }
    }
}

fn to_broker<B: Double>(shared: &Shared<B>, peer: PeerId, mut from: &TcpStream) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER];
    while let count @ 1.. = from.read(&mut buffer)? {
        let mut rest = &buffer[..count];
        while !rest.is_empty() {
            let written = block_on(shared, |network| network.write(peer, rest));
            // After a cut, the input is discarded.
            rest = &rest[written.unwrap_or(rest.len())..];
        }
    }
    Ok(())
}

fn block_on<B: Double>(
    shared: &Shared<B>,
    mut transfer: impl FnMut(&mut Network<B>) -> io::Result<usize>,
) -> io::Result<usize> {
    let waker = unparker();
    loop {
        match shared.attempt(&waker, &mut transfer) {
            Ok(result) => return result,
            Err(Blocked(None)) => thread::park(),
            Err(Blocked(Some(deadline))) => {
                thread::park_timeout(deadline.saturating_duration_since(Instant::now()));
            }
        }
    }
}

/// A waker that unparks this thread.
pub(super) fn unparker() -> Waker {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    Arc::new(Unpark(thread::current())).into()
}
