//! Measures what one thread allocates. The fuzz targets use this file too.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    /// The bytes in use, and their peak, since the measurement began.
    static USAGE: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

/// The most bytes that `action` had allocated at any one time, touched or not.
pub fn peak_during(action: impl FnOnce()) -> usize {
    USAGE.set((0, 0));
    action();
    USAGE.get().1.cast_unsigned()
}

fn count(change: isize) {
    let (used, peak) = USAGE.get();
    USAGE.set((used + change, peak.max(used + change)));
}

struct Counting;

#[global_allocator]
static HEAP: Counting = Counting;

// SAFETY: every call goes unchanged to the system's allocator, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size().cast_signed());
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-layout.size().cast_signed());
        unsafe { System.dealloc(pointer, layout) }
    }
}
