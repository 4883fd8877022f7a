//! The bridge's allocator. A general one would be larger than all the rest, which holds only a few
//! buffers: blocks are powers of two, and a freed one waits for the next of its size.

use core::alloc::{GlobalAlloc, Layout};
use core::arch::wasm32::memory_grow;
use core::cell::Cell;
use core::ptr::{null_mut, with_exposed_provenance_mut};

use crate::abi::Unshared;

const PAGE_BYTES: usize = 1 << 16;
const SMALLEST_BLOCK: usize = 16;

/// For each power of two, the first free block. Each holds the address of the next.
type FreeLists = [Cell<*mut u8>; usize::BITS as usize];

#[global_allocator]
static HEAP: Unshared<FreeLists> = Unshared([const { Cell::new(null_mut()) }; _]);

fn block_size(layout: Layout) -> usize {
    layout.size().max(layout.align()).max(SMALLEST_BLOCK).next_power_of_two()
}

// SAFETY: blocks are cut from pages that nothing else has, at multiples of their size, and each is
// either in one free list or with one owner.
unsafe impl GlobalAlloc for Unshared<FreeLists> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let size = block_size(layout);
        let free = &self.0[size.trailing_zeros() as usize];
        if free.get().is_null() {
            let pages = size.div_ceil(PAGE_BYTES);
            let first_page @ ..usize::MAX = memory_grow::<0>(pages) else { return null_mut() };
            for offset in (0..pages * PAGE_BYTES).step_by(size) {
                let block = with_exposed_provenance_mut(first_page * PAGE_BYTES + offset);
                unsafe { self.dealloc(block, layout) };
            }
        }
        free.replace(unsafe { free.get().cast::<*mut u8>().read() })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let free = &self.0[block_size(layout).trailing_zeros() as usize];
        unsafe { block.cast::<*mut u8>().write(free.replace(block)) };
    }
}
