//! The driver check finds the mistakes that it is there for.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use exuvia_bare_examples::{Clock, connect};
use exuvia_runtime::link::{Action, Cause, Lifecycle, Machine, Wire};
use exuvia_testkit::driver_check::{self, Probe};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Flaw {
    KeepsInput,
    KeepsOutput,
    TrustsWrites,
    BlamesTheNewSocket,
    KeepsSockets,
    SkipsTimers,
    IgnoresPauses,
    HidesFailedDials,
    FakesTls,
}

/// A driver that looks at everything every few milliseconds.
fn drive(mut probe: Probe, flaw: Option<Flaw>) {
    let (clock, has) = (Clock::start(), |it| flaw == Some(it));
    let (mut link, mut old) = (None::<(TcpStream, Wire)>, None::<(TcpStream, Wire)>);
    probe.handle_timeout(clock.now());
    // A flaw may keep the probe from ever hearing that its case is over.
    while clock.now().since_origin() < super::PATIENCE {
        let now = clock.now();
        if !has(Flaw::SkipsTimers) {
            probe.handle_timeout(now);
        }
        match probe.poll_action() {
            Some(Action::Dial { endpoint, mut wire }) => match connect(&endpoint) {
                Ok(socket) => {
                    socket.set_nonblocking(true).unwrap();
                    probe.handle_connected(now, wire.generation());
                    match (flaw, &mut old) {
                        (Some(Flaw::KeepsInput), Some((_, old))) => {
                            wire.inbound.push(old.inbound.bytes());
                        }
                        (Some(Flaw::KeepsOutput), Some((_, old))) => {
                            wire.outbound.tail().bytes().extend(old.outbound.take());
                        }
                        (Some(Flaw::BlamesTheNewSocket), Some(_)) => {
                            probe.handle_closed(now, wire.generation(), Cause::Eof);
                        }
                        _ => {}
                    }
                    old.take_if(|_| !has(Flaw::KeepsSockets));
                    link = Some((socket, wire));
                }
                Err(_) if has(Flaw::HidesFailedDials) => {}
                Err(cause) => probe.handle_closed(now, wire.generation(), cause),
            },
            Some(Action::Hangup(_)) => old = link.take(),
            Some(Action::StartTls(it)) if has(Flaw::FakesTls) => probe.handle_connected(now, it),
            Some(Action::Exit) => return,
            Some(other) => other.decline(&mut probe, now),
            None => thread::sleep(Duration::from_millis(3)),
        }
        let Some((socket, wire)) = &mut link else {
            continue;
        };
        probe.poll_transmit(now, &mut wire.outbound);
        for _ in 0..16 {
            let piece = wire.outbound.pieces().next().unwrap_or_default();
            let count = socket.write(piece).unwrap_or(0);
            let trusting = has(Flaw::TrustsWrites) && count > 0;
            (wire.outbound).advance(if trusting { piece.len() } else { count });
        }
        if probe.wants_read() || has(Flaw::IgnoresPauses) {
            match socket.read(wire.inbound.space()) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => probe.handle_closed(now, wire.generation(), Cause::Eof),
                Ok(count) => {
                    wire.inbound.filled(count);
                    probe.handle_read(now, &mut wire.inbound);
                }
            }
        }
    }
}

#[test]
fn each_flaw_fails_its_case_and_the_same_driver_passes_without() {
    let run =
        |patience, flaw| driver_check::run(patience, move |it| drive(Probe::new(it, 0), flaw));
    run(super::PATIENCE, None).unwrap();
    thread::scope(|scope| {
        for (flaw, case) in [
            (Flaw::KeepsInput, "cut while reading"),
            (Flaw::KeepsOutput, "cut while writing"),
            (Flaw::TrustsWrites, "short writes"),
            (Flaw::BlamesTheNewSocket, "late input"),
            (Flaw::KeepsSockets, "late input"),
            (Flaw::SkipsTimers, "timers"),
            (Flaw::IgnoresPauses, "paused reads"),
            (Flaw::HidesFailedDials, "refused dial"),
            (Flaw::FakesTls, "failed TLS"),
        ] {
            scope.spawn(move || {
                let result = run(Duration::from_secs(2), Some(flaw));
                let failures = result.expect_err(&format!("{flaw:?} passed"));
                assert!(
                    failures.cases().any(|(name, _)| name == case),
                    "{flaw:?}: {failures}"
                );
            });
        }
    });
}
