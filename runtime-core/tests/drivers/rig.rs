//! A driver whose turns a test takes step by step.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::task::Wake;

use exuvia_runtime::link::{Action, Instant, Machine, Wire};
use exuvia_runtime::{Driver, Handle, Host};

use crate::raw::Raw;

#[derive(Default)]
pub(crate) struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Flag {
    pub(crate) fn take(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }
}

struct HandOver(mpsc::Sender<Driver<Raw>>);

impl Host<Raw> for HandOver {
    fn launch(&self, driver: Driver<Raw>) -> io::Result<()> {
        self.0.send(driver).unwrap();
        Ok(())
    }

    fn drives_here(&self) -> bool {
        false
    }
}

pub(crate) struct Rig {
    pub(crate) driver: Driver<Raw>,
    pub(crate) wire: Wire,
    pub(crate) woken: Arc<Flag>,
}

impl Rig {
    pub(crate) fn connected() -> (Self, Handle<Raw>) {
        let (host, drivers) = mpsc::channel();
        let client = Handle::launch("broker:9".parse().unwrap(), Arc::new(HandOver(host)));
        let mut driver = drivers.recv().unwrap();
        driver.handle_timeout(Instant::ZERO);
        let Some(Action::Dial { wire, .. }) = driver.poll_action() else {
            panic!("it does not dial");
        };
        driver.handle_connected(Instant::ZERO, wire.generation());
        let woken = Arc::default();
        let rig = Self {
            driver,
            wire,
            woken,
        };
        (rig, client.unwrap())
    }

    /// Takes a turn up to its end, with a socket that takes nothing.
    pub(crate) fn start_turn(&mut self) {
        self.woken.take();
        self.driver.listen(&Arc::clone(&self.woken).into());
        (self.driver).poll_transmit(Instant::ZERO, &mut self.wire.outbound);
    }
}
