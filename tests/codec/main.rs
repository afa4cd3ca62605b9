//! The codec and the URL parser. None of this needs a broker or opens a socket.

#![cfg(feature = "internals")]

mod captures;
mod frames;
mod heap;
mod invalid;
mod limits;
mod methods;
mod properties;
mod session;
mod support;
mod tables;
mod urls;
