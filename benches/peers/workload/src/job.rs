//! One run, as the runner describes it to a client.

use std::path::PathBuf;
use std::{fmt, fs};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::runtime::Builder;

use crate::{Allocator, Credit, Input};

/// What a client does. The server may be scripted or real.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Task {
    /// Publish [`Job::messages`], then make a round trip.
    NatsPublish,
    /// Subscribe to [`Job::addresses`], make a round trip, call [`Meter::pace`](crate::Meter::pace),
    /// and receive.
    NatsSubscribe,
    /// Receive one's own publishes, making as many as [`Meter::top_up`](crate::Meter::top_up) says.
    NatsPubsub,
    /// Make one request at a time, and pass each reply to [`Meter::replied`](crate::Meter::replied).
    NatsRequest,
    /// Publish with [`WINDOW`](crate::WINDOW) acknowledgements outstanding, and check each.
    JetstreamPublish,
    /// Pull from [`CONSUMER`](crate::CONSUMER), ack each message, then make a round trip.
    /// Publish one first whenever [`Meter::begin_lone`](crate::Meter::begin_lone) says so.
    JetstreamConsume,
    /// Create the key-value bucket [`QUEUE`](crate::QUEUE), and put one key, one call at a time.
    KvPut,
    /// Create it, put one key, and get that, one call at a time.
    KvGet,
    /// Create the object store of that name, and put one object. Each chunk counts as a message.
    ObjectPut,
    /// Do that, and then get the object.
    ObjectGet,
    /// Publish [`Job::messages`], mandatory and persistent, with [`WINDOW`](crate::WINDOW)
    /// confirms outstanding, and check each.
    AmqpConfirm,
    /// Consume with [`Job::prefetch`], ack each delivery, then make a round trip or close. The
    /// scripted server delivers once the last consumer is there.
    AmqpConsume,
    /// Publish to [`MISSING`](crate::MISSING), which closes the channel, and then to the queue. One
    /// timed message is both, up to the confirm.
    AmqpReopen,
    /// Bind a queue for each of [`Job::addresses`] to the fanout exchange [`QUEUE`](crate::QUEUE),
    /// and consume them all. Then call [`Job::ask_for_cut`], and receive one message from each.
    AmqpReplay,
    /// Stay idle, between two confirmed publishes on each connection.
    AmqpIdle,
    /// Stay idle, between two round trips on each connection.
    NatsIdle,
    /// Decode the `MSG` operations of [`Job::transcript`], over and over.
    NatsDecode,
    /// Decode its deliver, header and body frames, over and over.
    AmqpDecode,
}

impl Task {
    pub fn is_amqp(self) -> bool {
        matches!(
            self,
            Self::AmqpConfirm
                | Self::AmqpConsume
                | Self::AmqpDecode
                | Self::AmqpReopen
                | Self::AmqpReplay
                | Self::AmqpIdle
        )
    }

    /// Whether a run takes seconds, with a count that is given rather than tuned.
    pub fn is_slow(self) -> bool {
        matches!(self, Self::AmqpReplay | Self::AmqpIdle | Self::NatsIdle)
    }
}

/// What carries the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transport {
    Tcp,
    Tls,
    WebSocket,
}

/// The parameters of one run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub client: String,
    pub config: Config,
    pub task: Task,
    pub input: Input,
    pub transport: Transport,
    /// The length of each body, or of the longest.
    pub size: usize,
    /// How many messages to handle.
    pub count: u64,
    /// The server's port on 127.0.0.1.
    pub port: u16,
    /// With TLS, the authority to trust. `SSL_CERT_FILE` names it too.
    pub ca: Option<PathBuf>,
    /// Holds the files that the runner shares with the client.
    pub folder: PathBuf,
}

impl Job {
    /// The server's URL in the NATS tasks.
    pub fn nats_url(&self) -> String {
        let scheme = match self.transport {
            Transport::Tcp => "nats",
            Transport::Tls => "tls",
            Transport::WebSocket => "ws",
        };
        format!("{scheme}://127.0.0.1:{}", self.port)
    }

    /// The server's URL in the AMQP tasks.
    pub fn amqp_url(&self) -> String {
        format!(
            "{}://guest:guest@127.0.0.1:{}",
            if self.ca.is_some() { "amqps" } else { "amqp" },
            self.port
        )
    }

    /// A body to publish. It is static so that no client has to count references to it.
    pub fn body(&self) -> &'static [u8] {
        vec![b'x'; self.size].leak()
    }

    /// Has the runner cut the link, and then publish to the fanout exchange.
    pub fn ask_for_cut(&self) -> Result<()> {
        Credit::open(self).map(|signal| signal.set(1))
    }

    /// In the decode tasks, [`BLOCK`](crate::BLOCK) messages as a server writes them.
    pub fn transcript(&self) -> Result<Vec<u8>> {
        Ok(fs::read(self.transcript_path())?)
    }

    /// Where the runner leaves the transcript.
    pub fn transcript_path(&self) -> PathBuf {
        self.folder.join("transcript")
    }

    /// Runs `work` on the tokio runtime of this job's configuration. It is spawned, because a future
    /// that stays outside the worker threads pays for a thread switch at every wake-up.
    pub fn on_tokio<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let mut builder = match self.config.threads {
            Threads::One => Builder::new_current_thread(),
            Threads::Many => Builder::new_multi_thread(),
        };
        let runtime = builder.enable_all().build()?;
        let outcome = runtime.block_on(runtime.spawn(work));
        runtime.shutdown_background();
        outcome?
    }
}

/// The choices outside a client that change its cost.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Config {
    pub threads: Threads,
    pub allocator: Allocator,
}

/// The flavour of tokio runtime.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Threads {
    One,
    Many,
}

impl Config {
    /// One thread and the system's allocator.
    pub const PLAIN: Self = Self {
        threads: Threads::One,
        allocator: Allocator::System,
    };
    /// One thread, with each allocator.
    pub const ONE_THREAD: [Self; 2] = [
        Self::PLAIN,
        Self {
            allocator: Allocator::Mimalloc,
            ..Self::PLAIN
        },
    ];
    /// A worker thread for each core, with each allocator.
    pub const MANY_THREADS: [Self; 2] = [
        Self {
            threads: Threads::Many,
            allocator: Allocator::System,
        },
        Self {
            threads: Threads::Many,
            allocator: Allocator::Mimalloc,
        },
    ];
    /// Every combination.
    pub const ALL: [Self; 4] = [
        Self::ONE_THREAD[0],
        Self::ONE_THREAD[1],
        Self::MANY_THREADS[0],
        Self::MANY_THREADS[1],
    ];
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.threads {
            Threads::One => "one thread",
            Threads::Many => "worker threads",
        })?;
        f.write_str(match self.allocator {
            Allocator::System => "",
            Allocator::Mimalloc => ", mimalloc",
        })
    }
}
