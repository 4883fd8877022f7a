//! Keeps a few freed small blocks of each size. A request makes some thirty, and the system's
//! allocator takes ten times as long over each.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::null_mut;

/// Sizes are rounded up to this, and blocks are aligned to it.
const STEP: usize = 16;
const SIZES: usize = 64;
/// Of each size. So 2 MB at most lie idle.
const MAX_SPARE_BYTES: usize = 32 * 1_024;

/// Each spare block holds the address of the next.
struct Spares {
    first: Cell<*mut u8>,
    bytes: Cell<usize>,
}

struct Heap([Spares; SIZES]);

// SAFETY: a module has one thread.
unsafe impl Sync for Heap {}

#[global_allocator]
static HEAP: Heap =
    Heap([const { Spares { first: Cell::new(null_mut()), bytes: Cell::new(0) } }; SIZES]);

impl Heap {
    /// With the layout of all its blocks.
    #[inline(always)]
    fn spares(&self, layout: Layout) -> Option<(&Spares, Layout)> {
        let steps = layout.size().div_ceil(STEP);
        let spares = self.0.get(steps).filter(|_| layout.align() <= STEP)?;
        Some((spares, Layout::from_size_align(steps * STEP, STEP).ok()?))
    }
}

// SAFETY: every block comes from the system's allocator, and goes back to it under the same layout. No
// layout is empty, so a spare block has room for an address.
unsafe impl GlobalAlloc for Heap {
    #[inline(never)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match self.spares(layout) {
            Some((Spares { first, bytes }, block)) if !first.get().is_null() => {
                bytes.set(bytes.get() - block.size());
                first.replace(unsafe { first.get().cast::<*mut u8>().read() })
            }
            small => unsafe { System.alloc(small.map_or(layout, |(_, block)| block)) },
        }
    }

    // A copy in every destructor would make the module slower to compile.
    #[inline(never)]
    unsafe fn dealloc(&self, freed: *mut u8, layout: Layout) {
        match self.spares(layout) {
            Some((Spares { first, bytes }, block)) if bytes.get() < MAX_SPARE_BYTES => {
                bytes.set(bytes.get() + block.size());
                unsafe { freed.cast::<*mut u8>().write(first.replace(freed)) }
            }
            small => unsafe { System.dealloc(freed, small.map_or(layout, |(_, block)| block)) },
        }
    }
}
