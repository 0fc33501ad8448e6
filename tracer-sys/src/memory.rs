//! An allocator that ends in a clear error, where the standard one would abort.

use std::alloc::{GlobalAlloc, Layout, System};

#[global_allocator]
static ALLOCATOR: Checked = Checked;

struct Checked;

fn or_exit(memory: *mut u8) -> *mut u8 {
    if memory.is_null() {
        let message = b"tracer: out of memory; see `ulimit -a`, or keep fewer keys\n";
        let _ = rustix::io::write(rustix::stdio::stderr(), message);
        // SAFETY: it takes no pointer, and runs nothing that could allocate.
        unsafe { libc::_exit(1) }
    }
    memory
}

// SAFETY: each method hands its arguments to the system's allocator, whose contract is the same.
unsafe impl GlobalAlloc for Checked {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        or_exit(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        or_exit(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        or_exit(unsafe { System.realloc(memory, layout, size) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}
