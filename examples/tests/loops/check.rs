//! The driver check, on each driver.

use exuvia_bare_examples::{Blocking, Driver};
use exuvia_examples::{Polled, Pumped};
use exuvia_runtime::{Events, Handle, Options};
use exuvia_testkit::driver_check::{self, Failures, Probe};
use exuvia_tokio::Transport;

use super::PATIENCE;

fn check_loop<D: Driver<Probe>>() -> Result<(), Failures> {
    driver_check::run(PATIENCE, |script| {
        let mut driver = D::new(script).unwrap();
        while !driver.has_ended() {
            driver.turn().unwrap();
        }
    })
}

fn await_exit(handle: &Handle<Probe>) {
    assert_eq!(Events::new(handle).wait_next(), Ok(None));
}

#[test]
fn tokio_passes() -> Result<(), Failures> {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    driver_check::run(PATIENCE, move |script| {
        let launch =
            async { exuvia_tokio::launch(Options::from_config(script), Transport::default()) };
        await_exit(&runtime.block_on(launch).unwrap());
    })
}

#[test]
fn mio_on_a_thread_passes() -> Result<(), Failures> {
    driver_check::run(PATIENCE, |script| {
        await_exit(&exuvia_mio::launch(Options::from_config(script)).unwrap());
    })
}

#[test]
fn mio_on_its_own_poll_passes() -> Result<(), Failures> {
    check_loop::<Polled<_>>()
}

#[test]
fn the_blocking_loop_passes() -> Result<(), Failures> {
    check_loop::<Blocking<_>>()
}

#[test]
fn the_blocking_loop_with_a_pump_passes() -> Result<(), Failures> {
    check_loop::<Pumped<_>>()
}

#[cfg(target_os = "linux")]
#[test]
fn io_uring_passes() -> Result<(), Failures> {
    check_loop::<exuvia_bare_examples::Uring<_>>()
}
