//! The tokio adapter.

use std::future::pending;
use std::io;
use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use exuvia_runtime::link::{Cause, Deadlock};
use exuvia_runtime::{Connecting, Handle};
use exuvia_tokio::{Transport, launch};
use tokio::io::{
    AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufStream, DuplexStream, ReadBuf, duplex,
};
use tokio::runtime::{Builder, Runtime};

use crate::pipe::pattern;
use crate::raw::{Error, Raw, receive, wait_for};
use crate::server::{bounded, echo, flapping};

pub(crate) fn connect(address: &str) -> Connecting<Raw, Handle<Raw>> {
    connect_over(address, Transport::default())
}

fn connect_over(address: &str, transport: Transport) -> Connecting<Raw, Handle<Raw>> {
    Connecting::new(launch(address.into(), transport))
}

/// A transport with one stream to give.
fn only(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Transport {
    let stream = Mutex::new(Some(stream));
    Transport::custom(move |_| {
        std::future::ready(
            stream
                .lock()
                .unwrap()
                .take()
                .ok_or(io::Error::other("used")),
        )
    })
}

fn one_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

pub(crate) fn on_each_flavour(test: impl Fn(Runtime) + Copy + Send + 'static) {
    let mut workers = Builder::new_multi_thread();
    let workers = workers.worker_threads(2).enable_all().build().unwrap();
    for runtime in [one_thread(), workers] {
        bounded(move || test(runtime));
    }
}

fn wait_for_echo(client: &Handle<Raw>) -> Result<Vec<u8>, Deadlock> {
    client.update(|it| it.send("echo"));
    wait_for(client, 4)
}

#[test]
fn more_than_the_sockets_hold_comes_back_whole() {
    on_each_flavour(|runtime| {
        runtime.block_on(async {
            let address = echo().0.replace("127.0.0.1", "localhost");
            let (client, bytes) = (connect(&address).await.unwrap(), pattern(12 << 20));
            client.update(|it| it.send(bytes.clone()));
            assert!(receive(&client, bytes.len()).await == bytes);
        });
    });
}

#[test]
fn it_reconnects_and_no_task_outlives_the_client() {
    on_each_flavour(|runtime| {
        let (address, server) = flapping();
        runtime.block_on(async {
            let client = connect(&address).await.unwrap();
            client.update(|it| it.send("?"));
            assert_eq!(receive(&client, 12).await, b"first second");
            drop(client);
            while runtime.metrics().num_alive_tasks() > 0 {
                tokio::task::yield_now().await;
            }
        });
        assert_eq!(server.join().unwrap(), b"bye");
    });
}

#[test]
fn connecting_outside_a_runtime_is_an_error() {
    let error = connect("127.0.0.1:9").wait().unwrap_err();
    assert!(error.to_string().contains("no tokio runtime"), "{error}");
}

#[test]
fn a_runtime_without_timers_is_an_error_that_says_so() {
    assert_refused(Builder::new_current_thread().enable_io(), "enable_time");
}

#[test]
fn a_runtime_without_io_is_an_error_that_says_so() {
    assert_refused(Builder::new_current_thread().enable_time(), "enable_io");
}

fn assert_refused(builder: &mut Builder, advice: &'static str) {
    let runtime = builder.build().unwrap();
    bounded(move || {
        let result = runtime.block_on(async { connect(&echo().0).await });
        let error = result.unwrap_err().to_string();
        assert!(error.contains(advice), "{error}");
    });
}

#[test]
fn waiting_in_a_task_is_a_deadlock_error_but_works_in_spawn_blocking() {
    on_each_flavour(|runtime| {
        runtime.block_on(async {
            let blocking = tokio::task::spawn_blocking(|| {
                let client = connect(&echo().0).wait().unwrap();
                assert_eq!(wait_for_echo(&client).unwrap(), b"echo");
                client
            });
            let client = blocking.await.unwrap();
            let task = tokio::spawn(async move { wait_for_echo(&client) });
            assert_eq!(task.await.unwrap(), Err(Deadlock));
        });
    });
}

#[test]
fn waiting_on_the_only_thread_of_a_runtime_is_a_deadlock_error() {
    bounded(|| {
        let runtime = one_thread();
        let client = runtime.block_on(async {
            let (address, _) = echo();
            let client = connect(&address).await.unwrap();
            assert_eq!(connect(&address).wait().unwrap_err(), Error::Deadlock);
            client
        });
        assert_eq!(wait_for(&client, 1), Err(Deadlock));

        // Once another thread runs it, this one is free to wait.
        let held = client.clone();
        std::thread::spawn(move || runtime.block_on(receive(&held, usize::MAX)));
        assert_eq!(wait_for_echo(&client).unwrap(), b"echo");
    });
}

#[test]
fn waiting_beside_workers_works_inside_block_on_and_block_in_place() {
    bounded(|| {
        Runtime::new().unwrap().block_on(async {
            let client = connect(&echo().0).wait().unwrap();
            let task = async move { tokio::task::block_in_place(|| wait_for_echo(&client)) };
            assert_eq!(tokio::spawn(task).await.unwrap().unwrap(), b"echo");
        });
    });
}

#[test]
fn deadlines_follow_a_paused_clock() {
    one_thread().block_on(async {
        tokio::time::pause();
        let start = tokio::time::Instant::now();
        let never = Transport::custom(|_| pending::<io::Result<DuplexStream>>());
        let error = connect_over("broker:9", never).await.unwrap_err();
        assert_eq!(error, Cause::DialTimeout(Duration::from_secs(10)).into());
        assert_eq!(start.elapsed().as_secs(), 10);
    });
}

#[test]
fn a_buffered_transport_is_flushed() {
    on_each_flavour(|runtime| {
        let (near, mut far) = duplex(7);
        let transport = only(BufStream::new(near));
        runtime.block_on(async {
            let client = connect_over("broker:9", transport).await.unwrap();
            let (bytes, mut heard) = (pattern(3000), vec![0; 3000]);
            client.update(|it| it.send(bytes.clone()));
            far.read_exact(&mut heard).await.unwrap();
            far.write_all(&heard).await.unwrap();
            assert_eq!(receive(&client, 3000).await, bytes);
        });
    });
}

#[cfg(unix)]
#[test]
fn a_unix_socket_can_be_the_transport() {
    use tokio::net::{UnixListener, UnixStream};

    on_each_flavour(|runtime| {
        runtime.block_on(async {
            let folder = exuvia_tests::Scratch::create();
            let path = folder.path().join("broker.sock");
            let listener = UnixListener::bind(&path).unwrap();
            let transport = Transport::custom(move |_| UnixStream::connect(path.clone()));
            let client = connect_over("broker:9", transport).await.unwrap();
            let (mut far, _) = listener.accept().await.unwrap();
            far.write_all(b"hello").await.unwrap();
            assert_eq!(receive(&client, 5).await, b"hello");
        });
    });
}

/// Always has one more byte, and charges the task's budget for it as tokio's own streams do.
struct Crumbs;

impl AsyncRead for Crumbs {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        space: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
        space.put_slice(b".");
        Poll::Ready(Ok(()))
    }
}

#[test]
fn endless_small_reads_do_not_starve_writes() {
    on_each_flavour(|runtime| {
        let (near, mut far) = duplex(64);
        let transport = only(tokio::io::join(Crumbs, near));
        runtime.block_on(async {
            let client = connect_over("broker:9", transport).await.unwrap();
            receive(&client, 1).await;
            client.update(|it| it.send("!"));
            assert_eq!(far.read_u8().await.unwrap(), b'!');
        });
    });
}
