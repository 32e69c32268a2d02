//! The command's allocator, and how soon it returns what is freed.

#![expect(unsafe_code, reason = "an allocator is unsafe to implement, and has no safe way to set an option")]

use std::alloc::{GlobalAlloc, Layout, System};

use mimalloc::MiMalloc;

const LARGE_BYTES: usize = 32 << 10;
/// The largest buffer that glibc will keep for later.
const LARGEST_KEPT_BYTES: usize = 32 << 20;

/// The allocator that the command is built with: mimalloc for small values, and the system's for buffers.
///
/// Buffers are made on one thread and freed on another. mimalloc then holds twice as much memory as is in use.
#[derive(Debug)]
pub struct Allocator;

fn for_size(bytes: usize) -> &'static dyn GlobalAlloc {
    if bytes < LARGE_BYTES { &MiMalloc } else { &System }
}

// SAFETY: a block's size decides its allocator, and callers give that size again to resize or free it.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { for_size(layout.size()).alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe { for_size(layout.size()).alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { for_size(layout.size()).dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        if (layout.size() < LARGE_BYTES) == (size < LARGE_BYTES) {
            return unsafe { for_size(size).realloc(block, layout, size) };
        }
        // SAFETY: the caller vouches for the new size, and the two blocks are distinct and hold what is copied.
        unsafe {
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

/// Has small values' memory returned sooner. mimalloc keeps it for a second, in which a busy write piles up that of ten
/// batches.
pub fn return_freed_memory_soon() {
    // The crate has no name for it.
    const PURGE_DELAY_MILLISECONDS: libmimalloc_sys::mi_option_t = 15;
    // SAFETY: it stores a number that the allocator only reads, and either value is a valid delay.
    unsafe { libmimalloc_sys::mi_option_set_default(PURGE_DELAY_MILLISECONDS, 10) }
}

/// Has freed buffers kept for the next ones, which suits a process that soon ends.
pub(in crate::cli) fn keep_freed_buffers() {
    set_thresholds(LARGEST_KEPT_BYTES, 1 << 30);
}

/// Has all that is freed returned at once, apart from buffers that are small beside the `limit`.
pub(in crate::cli) fn keep_to_limit(limit: usize) {
    return_freed_memory_soon();
    let largest_kept = (limit >> 10).min(LARGEST_KEPT_BYTES);
    set_thresholds(largest_kept, 8 * largest_kept);
}

/// Sets the size from which a buffer is mapped by itself, and how much free memory a heap may end with.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn set_thresholds(mapped: usize, trimmed: usize) {
    for (option, bytes) in [(libc::M_MMAP_THRESHOLD, mapped), (libc::M_TRIM_THRESHOLD, trimmed)] {
        // SAFETY: it takes the allocator's lock and stores a number, or refuses one that is out of range.
        unsafe { libc::mallopt(option, bytes as libc::c_int) };
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn set_thresholds(_: usize, _: usize) {}
