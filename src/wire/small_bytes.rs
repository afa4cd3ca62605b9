//! Owned bytes that are usually few.

use std::ops::Deref;

/// Holds up to `N` bytes in place, and more on the heap.
#[derive(Clone, PartialEq, Eq)]
pub enum SmallBytes<const N: usize> {
    Inline(u8, [u8; N]),
    Heap(Box<[u8]>),
}

impl<const N: usize> SmallBytes<N> {
    #[inline]
    pub fn new(bytes: &[u8]) -> Self {
        const { assert!(N <= u8::MAX as usize) };
        let mut inline = [0; N];
        match inline.get_mut(..bytes.len()) {
            Some(start) => start.copy_from_slice(bytes),
            None => return Self::Heap(bytes.into()),
        }
        Self::Inline(bytes.len() as u8, inline)
    }
}

impl<const N: usize> Deref for SmallBytes<N> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline(length, bytes) => &bytes[..usize::from(*length)],
            Self::Heap(bytes) => bytes,
        }
    }
}
