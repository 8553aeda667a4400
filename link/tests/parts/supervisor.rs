//! The server pool and the reconnect supervisor.

use std::time::Duration;

use exuvia_link::parts::{Loss, Pool, Server, Supervisor};
use exuvia_link::{Action, Cause, Endpoint, Instant, Reconnect, Security, Wire};

use crate::{at, for_seeds, secs};

/// Servers are told apart by their port.
fn server(port: u16) -> Server<()> {
    let endpoint = Endpoint::new("mq", port);
    Server {
        endpoint,
        detail: (),
    }
}

fn refused() -> Cause {
    Cause::LoginRefused("no".into())
}

struct Rig {
    supervisor: Supervisor<()>,
    now: Instant,
}

impl Rig {
    fn new(servers: u16, configure: impl FnOnce(&mut Reconnect)) -> Self {
        let mut policy = Reconnect::default();
        configure(&mut policy);
        let pool = Pool::new(server(0), (1..servers).map(server));
        Self {
            supervisor: Supervisor::new(pool, policy, 7),
            now: Instant::ZERO,
        }
    }

    /// Waits for the next dial, and says how long that took.
    fn dial(&mut self) -> Duration {
        let wait = self.supervisor.poll_timeout().unwrap() - self.now;
        self.now += wait;
        assert_eq!(self.supervisor.handle_timeout(self.now), None);
        wait
    }

    fn fail(&mut self, cause: Cause) -> Loss {
        self.dial();
        self.supervisor.lose(self.now, cause).unwrap()
    }

    fn stay_up(&mut self, span: Duration, cause: Cause) -> Loss {
        self.dial();
        self.supervisor.established(self.now);
        self.now += span;
        self.supervisor.lose(self.now, cause).unwrap()
    }

    fn next_wait(&self) -> Duration {
        self.supervisor.poll_timeout().unwrap() - self.now
    }
}

#[test]
fn every_dial_has_one_hangup_before_the_next_under_any_calls() {
    for_seeds(300, |rng| {
        let mut rig = Rig::new(rng.u16(1..4), |policy| {
            policy.retry_first_connect = rng.bool();
            policy.max_attempts = rng.bool().then(|| rng.u32(..9));
            policy.shuffle = rng.bool();
        });
        let (supervisor, mut now) = (&mut rig.supervisor, rig.now);
        for _ in 0..200 {
            now += Duration::from_millis(rng.u64(..2000));
            let cause = match rng.u8(..8) {
                0..3 => supervisor.handle_timeout(now),
                3 => rng.choice([Cause::Eof, Cause::Forced, Cause::LameDuck, refused()]),
                other => {
                    assert!(!supervisor.handle_connected(Wire::new().generation()));
                    match (other, supervisor.generation()) {
                        (4, Some(current)) => drop(supervisor.handle_connected(current)),
                        (5, _) => supervisor.start_tls(),
                        (6, _) => supervisor.established(now),
                        _ => drop(
                            supervisor
                                .pool_mut()
                                .discover((0..rng.u16(..6)).map(server)),
                        ),
                    }
                    None
                }
            };
            let loss = cause.and_then(|cause| supervisor.lose(now, cause));
            if loss.is_some_and(|loss| loss.gave_up.is_some()) {
                supervisor.exit();
            }
            let idle = supervisor.is_up() || supervisor.has_ended();
            assert!(idle || supervisor.poll_timeout().unwrap() <= now + secs(10));
        }
        supervisor.exit();
        let mut open = None;
        loop {
            match supervisor.poll_action().unwrap() {
                Action::Dial { wire, .. } => assert_eq!(open.replace(wire.generation()), None),
                Action::Hangup(generation) => assert_eq!(open.take(), Some(generation)),
                Action::StartTls(generation) | Action::NeedCredentials { generation, .. } => {
                    assert_eq!(open, Some(generation));
                }
                Action::Exit => break,
            }
        }
        assert!(open.is_none() && !supervisor.has_action());
    });
}

#[test]
fn the_first_connect_tries_each_server_once_and_gives_every_cause() {
    let mut rig = Rig::new(3, |_| {});
    assert!(rig.fail(Cause::Eof).gave_up.is_none());
    assert!(rig.fail(refused()).gave_up.is_none());
    let attempts = rig.fail(Cause::Eof).gave_up.unwrap().attempts;
    let seen: Vec<_> = attempts.into_iter().map(|it| (it.0.port, it.1)).collect();
    assert_eq!(seen, [(0, Cause::Eof), (1, refused()), (2, Cause::Eof)]);
    assert_eq!(rig.now, Instant::ZERO);
}

#[test]
fn a_dial_is_hurried_only_when_there_is_another_server() {
    for (servers, allowed) in [(1, 10), (2, 2)] {
        let mut rig = Rig::new(servers, |_| {});
        rig.dial();
        assert_eq!(rig.supervisor.handle_timeout(at(allowed - 1)), None);
        let cause = rig.supervisor.handle_timeout(at(allowed));
        assert_eq!(cause, Some(Cause::DialTimeout(secs(allowed))));
    }
}

#[test]
fn the_protocol_waits_for_tls_that_comes_first() {
    let mut secure = server(1);
    secure.endpoint.security = Security::First;
    let mut supervisor = Supervisor::new(Pool::new(secure, []), Reconnect::default(), 0);
    supervisor.handle_timeout(at(0));
    let generation = supervisor.generation().unwrap();
    let may_speak = [(); 3].map(|()| supervisor.handle_connected(generation));
    assert_eq!(may_speak, [false, true, false]);
    let cause = supervisor.handle_timeout(at(10));
    assert_eq!(cause, Some(Cause::HandshakeTimeout(secs(10))));
}

#[test]
fn rounds_back_off_up_to_the_cap_until_a_connection_is_stable() {
    let mut rig = Rig::new(2, |_| {});
    rig.stay_up(secs(5), Cause::Eof);
    assert_eq!(rig.next_wait(), Duration::ZERO);
    for round in 0..40 {
        rig.fail(Cause::Eof);
        assert_eq!(rig.next_wait(), Duration::ZERO);
        rig.stay_up(secs(4), Cause::Eof);
        let full = Duration::from_millis(50 << round).min(secs(2));
        assert!((full / 2..=full).contains(&rig.next_wait()), "{round}");
    }
    rig.stay_up(secs(5), Cause::Eof);
    assert_eq!(rig.next_wait(), Duration::ZERO);
}

#[test]
fn the_first_reconnect_is_at_once_however_short_the_connection_was() {
    let mut rig = Rig::new(1, |_| {});
    rig.stay_up(secs(1), Cause::Eof);
    assert_eq!(rig.next_wait(), Duration::ZERO);
    rig.stay_up(secs(1), Cause::Eof);
    assert!(rig.next_wait() > Duration::ZERO);
}

#[test]
fn the_attempt_limit_counts_failures_in_a_row() {
    let mut rig = Rig::new(1, |policy| policy.max_attempts = Some(2));
    for _ in 0..3 {
        assert!(rig.stay_up(secs(1), Cause::Eof).gave_up.is_none());
        assert!(rig.fail(Cause::Eof).gave_up.is_none());
    }
    assert!(rig.fail(Cause::Eof).gave_up.is_some());
}

#[test]
fn a_refused_login_is_retried_slowly_or_ends_the_client() {
    for delay in [Some(secs(5)), None] {
        let mut rig = Rig::new(1, |policy| policy.refused_login_delay = delay);
        rig.stay_up(secs(9), Cause::Eof);
        let goes_on = rig.fail(refused()).gave_up.is_none();
        assert_eq!(goes_on.then(|| rig.next_wait()), delay);
    }
}

#[test]
fn an_expired_login_is_no_refusal_when_the_next_server_is_down() {
    let mut rig = Rig::new(2, |policy| policy.refused_login_delay = None);
    rig.stay_up(secs(9), Cause::Eof);
    rig.stay_up(secs(1), refused());
    assert!(rig.fail(Cause::Eof).gave_up.is_none());
}

#[test]
fn a_server_that_greets_as_a_lame_duck_is_not_dialled_in_a_tight_loop() {
    assert!(Rig::new(1, |_| {}).fail(Cause::LameDuck).gave_up.is_some());
}

#[test]
fn discovery_keeps_the_configured_and_current_servers_and_names_the_new() {
    let ports = |pool: &Pool<()>| -> Vec<_> {
        let servers = pool.servers().iter();
        servers.map(|it| it.endpoint.port).collect()
    };
    for_seeds(50, |rng| {
        let mut rig = Rig::new(2, |policy| policy.retry_first_connect = true);
        for _ in 0..30 {
            rig.fail(Cause::Eof);
            let pool = rig.supervisor.pool_mut();
            let (before, current) = (ports(pool), pool.current().endpoint.port);
            let mut expected: Vec<_> = (0..rng.u8(..6)).map(|_| rng.u16(..8)).collect();
            let added = pool.discover(expected.iter().copied().map(server));
            assert_eq!(pool.current().endpoint.port, current);

            let mut after = ports(pool);
            let new = after.iter().filter(|port| !before.contains(port));
            assert!(new.eq(added.iter().map(|endpoint| &endpoint.port)));
            expected.extend([0, 1, current]);
            expected.sort_unstable();
            expected.dedup();
            after.sort_unstable();
            assert_eq!(after, expected);
        }
    });
}

#[test]
fn a_server_cannot_advertise_without_bound() {
    let mut pool = Pool::new(server(0), []);
    assert_eq!(pool.discover((1..u16::MAX).map(server)).len(), 1024);
}
