//! What this process holds.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fmt, fs};

use tokio::runtime::Handle;

static HEAP: AtomicUsize = AtomicUsize::new(0);
static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

/// Counts live bytes, which unlike resident memory does not depend on what `malloc` keeps.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: each call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        HEAP.fetch_add(layout.size(), Ordering::Relaxed);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size(), Ordering::Relaxed);
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// How many allocations this process has made.
pub fn allocations() -> usize {
    ALLOCATIONS.load(Ordering::Relaxed)
}

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub heap: usize,
    tasks: usize,
    descriptors: usize,
    /// Only Linux tells.
    threads: Option<usize>,
}

impl Usage {
    pub fn now() -> Self {
        Self {
            heap: HEAP.load(Ordering::Relaxed),
            tasks: Handle::current().metrics().num_alive_tasks(),
            descriptors: fs::read_dir("/dev/fd").unwrap().count(),
            threads: fs::read_dir("/proc/self/task").ok().map(Iterator::count),
        }
    }

    /// The least of each measure. A passing peak leaves it as it is, and a leak raises it.
    pub fn floor(samples: &[Self]) -> Self {
        let least = |one: Self, other: Self| Self {
            heap: one.heap.min(other.heap),
            tasks: one.tasks.min(other.tasks),
            descriptors: one.descriptors.min(other.descriptors),
            threads: one.threads.min(other.threads),
        };
        samples.iter().copied().reduce(least).unwrap()
    }

    /// Whether nothing has grown since `early`, but for `heap_slack` bytes of reused buffers.
    pub fn is_level_with(self, early: Self, heap_slack: usize) -> bool {
        // Tests that wait for their turn, and tokio's pool for scripts, have threads too.
        const THREAD_SLACK: usize = 4;
        self.heap <= early.heap + heap_slack
            && self.tasks <= early.tasks
            && self.descriptors <= early.descriptors
            && self.threads <= early.threads.map(|threads| threads + THREAD_SLACK)
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { heap, tasks, descriptors, threads } = self;
        write!(f, "{} KiB of heap, {tasks} tasks, {descriptors} descriptors", heap >> 10)?;
        threads.iter().try_for_each(|threads| write!(f, ", {threads} threads"))
    }
}
