//! The adapters that drive a client by themselves.

use exuvia_runtime::link::Lifecycle;
use exuvia_runtime::{Handle, Options};
use exuvia_tokio::Transport;

use crate::server::bounded;

type Launch<C> = fn(Options<C>) -> Result<Handle<C>, <C as Lifecycle>::Error>;

/// Runs `test` with tokio's way to launch a client, and with that of mio's thread.
pub(crate) fn on_each_host<C>(test: fn(Launch<C>))
where
    C: Lifecycle<Credentials: Send> + Send,
{
    bounded(move || {
        test(exuvia_mio::launch);
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let _context = runtime.enter();
        test(|options| exuvia_tokio::launch(options, Transport::default()));
    });
}
