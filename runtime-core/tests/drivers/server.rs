//! Scripted servers on loopback.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// Runs `script` on a thread, and returns the address that it listens on.
pub(crate) fn serve<T: Send + 'static>(
    script: impl FnOnce(&dyn Fn() -> TcpStream) -> T + Send + 'static,
) -> (String, JoinHandle<T>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let server = thread::spawn(move || script(&|| listener.accept().unwrap().0));
    (address, server)
}

/// Sends back what one connection brings, until it ends.
pub(crate) fn echo() -> (String, JoinHandle<()>) {
    serve(|accept| {
        let socket = accept();
        // The client may be gone before its last words come back.
        let _ = io::copy(&mut &socket, &mut &socket);
    })
}

/// Greets one connection and ends it at once, then greets the next and returns all that it brings.
pub(crate) fn flapping() -> (String, JoinHandle<Vec<u8>>) {
    serve(|accept| {
        let mut first = accept();
        first.read_exact(&mut [0]).unwrap();
        first.write_all(b"first ").unwrap();
        drop(first);
        let (mut second, mut heard) = (accept(), Vec::new());
        second.write_all(b"second").unwrap();
        second.read_to_end(&mut heard).unwrap();
        heard
    })
}

/// Turns a hang into a failure.
pub(crate) fn bounded(test: impl FnOnce() + Send + 'static) {
    let (alive, ended) = mpsc::channel::<()>();
    let test = thread::spawn(move || {
        let _alive = alive;
        test();
    });
    let outcome = ended.recv_timeout(Duration::from_secs(60));
    assert_ne!(outcome, Err(RecvTimeoutError::Timeout), "the test hangs");
    test.join().unwrap();
}
