//! The cases. Each starts with a connected driver, and is followed by an orderly close.

use std::io::Write;
use std::net::Shutdown;
use std::thread;
use std::time::Duration;

use super::probe::block;
use super::stage::{Outcome, Stage, expect_end, idle_connection, own_fault};

type Case = fn(&mut Stage) -> Outcome;

pub(super) const ALL: [(&str, Case); 12] = [
    ("split input", split_input),
    ("cut while reading", cut_while_reading),
    ("cut while writing", cut_while_writing),
    ("last words", last_words),
    ("short writes", short_writes),
    ("late input", late_input),
    ("late output", late_output),
    ("timers", timers),
    ("paused reads", paused_reads),
    ("refused dial", refused_dial),
    ("failed TLS", failed_tls),
    ("close", close),
];

/// A driver that sleeps looks a few times for each wake-up. One that spins does so without end.
const MAX_IDLE_LOOKS: usize = 500;

/// Input arrives a byte at a time, and then more at once than one buffer holds.
fn split_input(stage: &mut Stage) -> Outcome {
    for letter in "echo crumbs\n".chars() {
        stage.send(&letter.to_string())?;
        thread::sleep(Duration::from_millis(2));
    }
    stage.expect(b"crumbs\n", "the answer to split input")?;
    let long = "x".repeat(40_000) + "\n";
    stage.send(&format!("echo {long}"))?;
    stage.expect(long.as_bytes(), "the answer to long input")
}

/// Half a frame must not be joined with the next socket's bytes.
fn cut_while_reading(stage: &mut Stage) -> Outcome {
    stage.send("echo half a fr")?;
    stage.socket.shutdown(Shutdown::Write).map_err(own_fault)?;
    expect_end(&stage.next_socket()?)?;
    stage.expect_working(2)
}

/// The rest of a frame must not go to the next socket.
fn cut_while_writing(stage: &mut Stage) -> Outcome {
    stage.fill_socket()?;
    stage.reset()?;
    stage.next_socket()?;
    stage.expect_working(2)
}

/// What came before the end of a socket is handed over before that end is reported.
fn last_words(stage: &mut Stage) -> Outcome {
    stage.send("note goodbye\n")?;
    stage.socket.shutdown(Shutdown::Write).map_err(own_fault)?;
    stage.next_socket()?;
    stage.expect_note("goodbye", "the last input of a socket")
}

/// A full socket loses no byte, and holds up neither reads nor timers.
fn short_writes(stage: &mut Stage) -> Outcome {
    stage.fill_socket()?;
    stage.send("stop\nnote read\nafter 20 note rang\n")?;
    stage.expect_note("read", "a read while the socket is full")?;
    stage.expect_note("rang", "a timer while the socket is full")?;
    for _ in 0..stage.record(|it| it.flooded_blocks) {
        stage.expect(block(), "the output after short writes")?;
    }
    stage.expect_working(1)
}

/// Neither bytes nor the end of a socket that was hung up may count for the next one.
fn late_input(stage: &mut Stage) -> Outcome {
    for (dials, command) in [(2, "redial\n"), (3, "after 20 redial\n")] {
        stage.send(command)?;
        // These two fail if the driver has closed the socket already, which is as good.
        let _ = stage.socket.write_all(b"echo la");
        let mut old = stage.next_socket()?;
        let _ = old.write_all(b"te\n");
        expect_end(&old)?;
        drop(old);
        stage.expect_working(dials)?;
    }
    Ok(())
}

/// A write that was waiting at a hangup has no effect on the next socket.
fn late_output(stage: &mut Stage) -> Outcome {
    stage.fill_socket()?;
    stage.send("redial\n")?;
    expect_end(&stage.next_socket()?)?;
    stage.expect_working(2)
}

/// With no input, a timer that was moved earlier fires, and the driver sleeps until then.
fn timers(stage: &mut Stage) -> Outcome {
    stage.send("after 65000 echo never\n")?;
    stage.expect_working(1)?;
    let before = stage.record(|it| it.looks_at_the_timer);
    stage.send("after 300 echo rang\n")?;
    stage.expect(b"rang\n", "the output of a timer")?;
    match stage.record(|it| it.looks_at_the_timer) - before {
        ..MAX_IDLE_LOOKS => Ok(()),
        looks => Err(format!(
            "it spins: {looks} calls of `poll_timeout` when idle"
        )),
    }
}

/// No new read starts while `wants_read` is false, and reading resumes with no new input.
fn paused_reads(stage: &mut Stage) -> Outcome {
    stage.send("after 600 resume\npause\n")?;
    for _ in 0..20 {
        thread::sleep(Duration::from_millis(20));
        stage.send("echo held\n")?;
    }
    stage.expect(&b"held\n".repeat(20), "the answers after a pause")?;
    // One read may have been in flight.
    match stage.record(|it| it.reads_while_paused) {
        ..2 => Ok(()),
        reads => Err(format!("{reads} reads while `wants_read` was false")),
    }
}

/// A dial that fails is reported.
fn refused_dial(stage: &mut Stage) -> Outcome {
    // The near end of a connection holds a port that nobody else can take, and does not listen.
    let (holder, _listener) = idle_connection()?;
    let port = holder.local_addr().map_err(own_fault)?.port();
    stage.send(&format!("detour {port}\n"))?;
    stage.next_socket()?;
    stage.expect_working(3)
}

/// Whether or not the driver has TLS, a socket that cannot have it is reported as closed.
fn failed_tls(stage: &mut Stage) -> Outcome {
    stage.send("tls\n")?;
    // It fails if the driver has closed the socket already.
    let _ = stage.socket.shutdown(Shutdown::Write);
    stage.next_socket()?;
    stage.expect_working(2)
}

/// The close that follows every case must not wait for a full socket.
fn close(stage: &mut Stage) -> Outcome {
    stage.fill_socket()
}
