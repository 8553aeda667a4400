//! Lets one program run on either allocator, which saves linking each program twice.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::CStr;
use std::process::Command;
use std::sync::LazyLock;

use mimalloc::MiMalloc;
use serde::{Deserialize, Serialize};

const VARIABLE: &CStr = c"COMPARE_MIMALLOC";

/// Where a run gets its memory.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Allocator {
    System,
    Mimalloc,
}

impl Allocator {
    /// Makes the program that `command` starts use this allocator.
    pub fn select(self, command: &mut Command) {
        let variable = &*VARIABLE.to_string_lossy();
        match self {
            Self::System => command.env_remove(variable),
            Self::Mimalloc => command.env(variable, "1"),
        };
    }
}

// SAFETY: the name ends in a zero byte, and nothing here changes the environment.
// `std::env` would allocate.
static MIMALLOC: LazyLock<bool> =
    LazyLock::new(|| unsafe { !nix::libc::getenv(VARIABLE.as_ptr()).is_null() });

struct Selected;

#[global_allocator]
static SELECTED: Selected = Selected;

macro_rules! forward {
    ($method:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?) => {
        #[inline]
        unsafe fn $method(&self, $($argument: $type),*) $(-> $result)? {
            // SAFETY: the caller's promises are passed on unchanged.
            unsafe { if *MIMALLOC { MiMalloc.$method($($argument),*) } else { System.$method($($argument),*) } }
        }
    };
}

// SAFETY: the choice is made once, so each block goes back to the allocator that it came from.
unsafe impl GlobalAlloc for Selected {
    forward!(alloc(layout: Layout) -> *mut u8);
    forward!(alloc_zeroed(layout: Layout) -> *mut u8);
    forward!(realloc(block: *mut u8, layout: Layout, size: usize) -> *mut u8);
    forward!(dealloc(block: *mut u8, layout: Layout));
}
