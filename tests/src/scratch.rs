//! Temporary folders that cannot outlive the test process.

use std::fs::{self, DirBuilder};
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Child;

use crate::process::shell_on_a_pipe;

/// A private temporary folder, removed when it is dropped or the test process ends.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    remover: Child,
}

impl Scratch {
    /// Makes an empty folder.
    #[must_use]
    pub fn create() -> Self {
        let path = std::env::temp_dir().join(format!("exuvia-{}", random_name()));
        DirBuilder::new()
            .mode(0o700)
            .create(&path)
            .expect("create a temporary folder");
        // If the pipe closes without a line, the servers that write here are still being killed.
        let remover = shell_on_a_pipe(r#"read -r _ || sleep 1; rm -rf -- "$0""#, &path);
        Self { path, remover }
    }

    /// The folder's path.
    #[must_use]
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes the file `name` in the folder and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path.join(name);
        fs::write(&path, contents).expect("write a temporary file");
        path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Some(pipe) = &mut self.remover.stdin {
            let _ = pipe.write_all(b"\n");
        }
        let _ = self.remover.wait();
    }
}

/// Sixteen hexadecimal digits that nobody can predict.
pub(crate) fn random_name() -> String {
    format!("{:016x}", RandomState::new().hash_one(()))
}
