//! An allocator that ends in a clear error, where the standard one would abort, and that asks for
//! huge pages for large tables.

use std::alloc::{GlobalAlloc, Layout, System};

use rustix::mm::{Advice, madvise};

#[global_allocator]
static ALLOCATOR: Checked = Checked;

struct Checked;

/// A table this large is read at random, and would miss the TLB at every row.
const LARGE: usize = 4 << 20;

fn checked(memory: *mut u8, size: usize) -> *mut u8 {
    if memory.is_null() {
        let message = b"tracer: out of memory; see `ulimit -a`, or keep fewer keys\n";
        let _ = rustix::io::write(rustix::stdio::stderr(), message);
        // SAFETY: it takes no pointer, and runs nothing that could allocate.
        unsafe { libc::_exit(1) }
    }
    if size >= LARGE {
        // From the start of its page: advising only part of a mapping would split it, and the
        // kernel could no longer grow it in place.
        let spare = memory.addr() % rustix::param::page_size();
        // SAFETY: this advice changes no memory's contents.
        let _ = unsafe {
            madvise(
                memory.wrapping_sub(spare).cast(),
                size + spare,
                Advice::LinuxHugepage,
            )
        };
    }
    memory
}

// SAFETY: each method hands its arguments to the system's allocator, whose contract is the same.
unsafe impl GlobalAlloc for Checked {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.realloc(memory, layout, size) }, size)
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}
