//! Rust's memory comes from the server, so that it counts in `used_memory`.

use std::alloc::{GlobalAlloc, Layout};

/// All that the server's allocator promises, whichever one it was built with.
const SERVER_ALIGN: usize = 8;

struct ServerAllocator;

#[global_allocator]
static ALLOCATOR: ServerAllocator = ServerAllocator;

// SAFETY: the server's allocator is thread-safe, aborts instead of failing, and is bound before the
// module allocates. A stricter alignment is met inside a larger block, whose address is kept in
// the word before the aligned one.
unsafe impl GlobalAlloc for ServerAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the offset is between 8 and `align`, so the word and the data lie within the block.
        unsafe {
            if layout.align() <= SERVER_ALIGN {
                return api!(RedisModule_Alloc(layout.size())).cast();
            }
            let block: *mut u8 = api!(RedisModule_Alloc(layout.size() + layout.align())).cast();
            let aligned = block.add(layout.align() - block.addr() % layout.align());
            aligned.cast::<*mut u8>().sub(1).write(block);
            aligned
        }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `alloc` made this pointer with the same layout.
        unsafe {
            let block = if layout.align() <= SERVER_ALIGN {
                pointer
            } else {
                pointer.cast::<*mut u8>().sub(1).read()
            };
            api!(RedisModule_Free(block.cast()));
        }
    }
}
