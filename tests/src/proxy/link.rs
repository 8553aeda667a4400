//! One connection through the proxy, with a thread for each direction.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use super::{Direction, Fault, Transcript, lock};

/// Long enough for a waiting reader to see each piece on its own.
const DRIBBLE_PAUSE: Duration = Duration::from_micros(200);

#[derive(Debug)]
pub(super) struct Link {
    /// The threads own the sockets, which close when both have ended.
    sockets: Weak<Sockets>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug)]
struct Sockets {
    client: TcpStream,
    broker: TcpStream,
}

#[derive(Debug)]
struct State {
    /// Once set, whatever still arrives is thrown away.
    cut: bool,
    /// Indexed by [`Direction`].
    allowances: [Allowance; 2],
    dribble: Option<usize>,
    transcript: Option<Transcript>,
}

/// How many more bytes one direction may carry, and what happens then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Allowance {
    Unlimited,
    ThenCut(usize),
    ThenSilence(usize),
}

impl Link {
    /// With no `broker` the client is closed at once.
    pub(super) fn start(
        client: TcpStream,
        broker: Option<TcpStream>,
        fault: Option<Fault>,
        transcript: Option<Transcript>,
    ) -> Arc<Self> {
        let sockets = broker.map(|broker| Arc::new(Sockets { client, broker }));
        let link = Arc::new(Self {
            sockets: sockets.as_ref().map_or_else(Weak::new, Arc::downgrade),
            state: Mutex::new(State {
                cut: false,
                allowances: [Allowance::Unlimited; 2],
                dribble: None,
                transcript,
            }),
            changed: Condvar::new(),
        });
        if let Some(fault) = fault {
            link.apply(fault);
        }
        if let Some(sockets) = sockets {
            for direction in [Direction::ToBroker, Direction::ToClient] {
                let (link, sockets) = (Arc::clone(&link), Arc::clone(&sockets));
                thread::spawn(move || link.forward(&sockets, direction));
            }
        }
        link
    }

    pub(super) fn apply(&self, fault: Fault) {
        let Some(sockets) = self.sockets.upgrade() else {
            return;
        };
        let mut state = lock(&self.state);
        match fault {
            Fault::Cut | Fault::CutAfter(_, 0) => {
                state.cut = true;
                sockets.shut_down(Shutdown::Both);
            }
            Fault::CutClientSide => {
                state.cut = true;
                let _ = sockets.client.shutdown(Shutdown::Both);
            }
            Fault::CutAfter(direction, bytes) => {
                state.allowances[direction as usize] = Allowance::ThenCut(bytes)
            }
            Fault::Silence => state.allowances = [Allowance::ThenSilence(0); 2],
            Fault::SilenceAfter(direction, bytes) => {
                state.allowances[direction as usize] = Allowance::ThenSilence(bytes)
            }
            Fault::Dribble(bytes) => state.dribble = Some(bytes.max(1)),
        }
        self.changed.notify_all();
    }

    pub(super) fn heal(&self) {
        let mut state = lock(&self.state);
        state.allowances = [Allowance::Unlimited; 2];
        state.dribble = None;
        self.changed.notify_all();
    }

    pub(super) fn is_open(&self) -> bool {
        self.sockets.strong_count() > 0 && !lock(&self.state).cut
    }

    pub(super) fn transcript(&self) -> Transcript {
        lock(&self.state).transcript.clone().unwrap_or_default()
    }

    fn forward(&self, sockets: &Sockets, direction: Direction) {
        let (mut from, mut to) = match direction {
            Direction::ToBroker => (&sockets.client, &sockets.broker),
            Direction::ToClient => (&sockets.broker, &sockets.client),
        };
        // Some systems pass the listener's non-blocking mode on to what it accepts.
        let _ = from.set_nonblocking(false);
        let _ = to.set_nodelay(true);
        let mut buffer = vec![0; 64 << 10];
        while let Ok(read @ 1..) = from.read(&mut buffer) {
            let mut rest = &buffer[..read];
            while !rest.is_empty() {
                let mut state = self.when_audible(direction);
                if state.cut {
                    break;
                }
                let piece;
                (piece, rest) = rest.split_at(state.admit(direction, rest));
                let (last, dribbling) = (state.cut, state.dribble.is_some());
                drop(state);
                let written = to.write_all(piece);
                if last {
                    // Reading goes on, since a close with unread input may discard what was just written.
                    sockets.shut_down(Shutdown::Write);
                    self.changed.notify_all();
                } else if written.is_err() && !lock(&self.state).cut {
                    return;
                } else if dribbling {
                    thread::sleep(DRIBBLE_PAUSE);
                }
            }
        }
        if !self.when_audible(direction).cut {
            let _ = to.shutdown(Shutdown::Write);
        }
    }

    /// Waits out a silence.
    fn when_audible(&self, direction: Direction) -> MutexGuard<'_, State> {
        let silent = |state: &mut State| {
            !state.cut && state.allowances[direction as usize] == Allowance::ThenSilence(0)
        };
        self.changed
            .wait_while(lock(&self.state), silent)
            .unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// Says how many of `bytes` may pass now, and records them.
    fn admit(&mut self, direction: Direction, bytes: &[u8]) -> usize {
        let mut count = bytes.len().min(self.dribble.unwrap_or(usize::MAX));
        let allowance = &mut self.allowances[direction as usize];
        if let Allowance::ThenCut(left) | Allowance::ThenSilence(left) = allowance {
            count = count.min(*left);
            *left -= count;
        }
        self.cut = *allowance == Allowance::ThenCut(0);
        if let Some(transcript) = &mut self.transcript {
            match direction {
                Direction::ToBroker => transcript.to_broker.extend(&bytes[..count]),
                Direction::ToClient => transcript.to_client.extend(&bytes[..count]),
            }
        }
        count
    }
}

impl Sockets {
    fn shut_down(&self, how: Shutdown) {
        let _ = self.client.shutdown(how);
        let _ = self.broker.shutdown(how);
    }
}
