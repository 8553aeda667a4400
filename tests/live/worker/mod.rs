//! Workers on both protocols.

mod amqp;
mod amqp_crashes;
mod amqp_delays;
mod amqp_faults;
mod amqp_keeping;
mod amqp_outages;
mod amqp_restarts;
mod jetstream;

use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use exuvia_tests::wait_until;
use exuvia_tokio::amqp::{Policy, Report, Verdict};
use tokio::runtime::Runtime;

static TOKIO: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Three attempts with hardly any delay.
fn build_fast_policy() -> Policy {
    let delay = Duration::from_millis(5);
    Policy::default().attempts(3).backoff(delay, delay * 4)
}

/// The body and the attempt of each call of a handler.
#[derive(Clone, Default)]
struct Calls(Arc<Mutex<Vec<(String, u32)>>>);

impl Calls {
    /// Records a call, and gives the body as text.
    fn record(&self, body: &[u8], attempt: u32) -> String {
        let body = String::from_utf8_lossy(body).into_owned();
        self.0.lock().unwrap().push((body.clone(), attempt));
        body
    }

    fn attempts(&self, body: &str) -> Vec<u32> {
        let calls = self.0.lock().unwrap();
        let matching = calls.iter().filter(|call| call.0 == body);
        matching.map(|call| call.1).collect()
    }

    fn get_bodies(&self) -> Vec<String> {
        let calls = self.0.lock().unwrap();
        calls.iter().map(|call| call.0.clone()).collect()
    }

    fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    #[track_caller]
    fn wait_for(&self, count: usize) {
        wait_until("the handler's calls", || self.count() >= count);
    }
}

/// What both protocols' handlers do with a body on this attempt.
fn choose_verdict(body: &str, attempt: u32) -> Verdict {
    match (body, attempt) {
        ("flaky", 1) | ("hopeless", _) => Verdict::retry("no\r\nluck"),
        ("bad", _) => Verdict::dead_letter("malformed"),
        ("panic", _) => panic!("on purpose"),
        _ => Verdict::Ack,
    }
}

/// Checks what became of one message of each kind that [`choose_verdict`] knows.
#[track_caller]
fn assert_verdicts(report: Report, calls: &Calls, mut reasons: [String; 3]) {
    reasons.sort();
    let expected = [
        "out of attempts: no  luck",
        "out of attempts: the handler panicked: on purpose",
        "refused by the handler: malformed",
    ];
    assert_eq!(reasons, expected);
    assert_eq!(calls.attempts("flaky"), [1, 2]);
    assert_eq!(calls.attempts("hopeless"), [1, 2, 3]);
    assert_eq!((report.acked, report.dead_lettered), (2, 3));
    assert_eq!((report.retries, report.panics), (5, 3));
}

/// Defines `Running` for the protocol whose types are in scope.
macro_rules! running {
    () => {
        /// A worker in the background.
        pub(super) struct Running(Stopper, mpsc::Receiver<Result<Report, Error>>);

        impl Running {
            pub(super) fn new<F>(
                worker: Worker,
                handler: impl Fn(Job) -> F + Send + Sync + 'static,
            ) -> Self
            where
                F: Future<Output = Verdict> + Send + 'static,
            {
                let (stopper, (sender, result)) = (worker.stopper(), mpsc::channel());
                super::TOKIO.spawn(async move { sender.send(worker.run(handler).await) });
                Self(stopper, result)
            }

            pub(super) fn start_with_verdicts(worker: Worker, calls: &Calls) -> Self {
                let calls = calls.clone();
                Self::new(worker, move |job| {
                    let body = calls.record(job.body(), job.attempt());
                    async move { choose_verdict(&body, job.attempt()) }
                })
            }

            fn start_blocking_with_verdicts(worker: Worker, calls: &Calls) -> Self {
                let calls = calls.clone();
                Self::blocking(worker, move |job| {
                    choose_verdict(&calls.record(job.body(), job.attempt()), job.attempt())
                })
            }

            fn blocking(
                worker: Worker,
                handler: impl Fn(Job) -> Verdict + Send + Sync + 'static,
            ) -> Self {
                let (stopper, (sender, result)) = (worker.stopper(), mpsc::channel());
                std::thread::spawn(move || sender.send(worker.run_blocking(handler)));
                Self(stopper, result)
            }

            #[track_caller]
            pub(super) fn assert_is_running(&self) {
                assert_eq!(self.1.try_recv(), Err(mpsc::TryRecvError::Empty));
            }

            #[track_caller]
            pub(super) fn stop(self) -> Report {
                self.0.stop();
                self.end().unwrap()
            }

            #[track_caller]
            pub(super) fn end(self) -> Result<Report, Error> {
                self.1.recv_timeout(PATIENCE).unwrap()
            }
        }
    };
}
use running;
