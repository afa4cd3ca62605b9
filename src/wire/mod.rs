//! The codec: nom parsers and `bytes` encoders, with no state and no I/O.
//!
//! Parsers borrow from their input. Encoders cannot fail, because each type checks its limits when
//! it is made.

mod field;
mod frame;
mod message;
pub mod method;
mod outbox;
mod properties;
mod small_bytes;
mod table_codec;
mod text;
mod value;

pub use field::LongStr;
#[cfg(feature = "internals")]
pub use field::{Malformed, RawTable};
pub use frame::{ContentHeader, Frame, FrameKind, FrameLimit, PROTOCOL_HEADER};
pub use message::Message;
pub use method::{Encode, Method, MethodId};
pub use outbox::Outbox;
pub use properties::{Properties, Property};
pub use table_codec::EncodedTable;
pub use text::{Name, ShortStr};
pub use value::{Table, Value};
