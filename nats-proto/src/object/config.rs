//! The settings of a store.

use alloc::format;

use super::Error;
use crate::jetstream::StreamConfig;
use crate::store::{Layout, config};

config! {
    /// The settings of an object store.
    own {}
}

impl Layout for Config {
    const PREFIX: &str = "OBJ_";

    fn lay_out(bucket: &str, stream: &mut StreamConfig) {
        let subjects = ["C", "M"].map(|part| format!("$O.{bucket}.{part}.>"));
        stream.subjects.extend(subjects);
    }

    fn write(&self, stream: &mut StreamConfig) -> Result<(), Error> {
        self.write_shared(stream);
        Ok(())
    }

    fn read(bucket: &str, stream: &StreamConfig) -> Self {
        Self::read_shared(bucket, stream)
    }
}
