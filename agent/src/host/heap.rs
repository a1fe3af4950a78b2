//! Has all threads share one heap.
//!
//! glibc would give each thread its own. The large buffers of a download pass from thread to thread,
//! and what was free in one heap would be of no use to the others.

/// Call it before any thread.
#[allow(unsafe_code)]
pub fn share() {
    // SAFETY: it takes two numbers, and no other thread is allocating yet.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}
