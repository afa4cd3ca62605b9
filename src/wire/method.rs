//! Methods, generated from the table in `spec/`.

use bytes::{Bytes, BytesMut};
use nom::Parser;

use super::field::{Bits, Field, LongStr, Malformed, Parsed, RawTable};
use super::text::ShortStr;

/// A method's class and its number in that class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MethodId(pub u16, pub u16);

impl<'a> Field<'a> for MethodId {
    #[inline]
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        (u16::parse, u16::parse).map(|(class, method)| Self(class, method)).parse(input)
    }

    #[inline]
    fn put(&self, out: &mut BytesMut) {
        (u32::from(self.0) << 16 | u32::from(self.1)).put(out);
    }
}

/// A method that can be written as a frame's payload.
pub trait Encode {
    fn id(&self) -> MethodId;
    fn encode(&self, out: &mut BytesMut);

    fn to_bytes(&self) -> Bytes {
        let mut out = BytesMut::with_capacity(64);
        self.encode(&mut out);
        out.freeze()
    }
}

macro_rules! methods {
    ($(
        $name:ident $(<$life:lifetime>)? = ($class:literal, $method:literal)
        $(answers $request:ident)? { $($field:ident: $type:ty),* $(,)? }
    )*) => {
        /// Any method, borrowing from the frame that holds it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Method<'a> {
            $($name($name $(<$life>)?),)*
        }

        impl<'a> Method<'a> {
            #[inline]
            pub fn parse(payload: &'a [u8]) -> Result<Self, Malformed> {
                Malformed::finish(MethodId::parse(payload).and_then(|(fields, id)| match id {
                    $(MethodId($class, $method) => $name::parse.map(Self::$name).parse(fields),)*
                    MethodId(class, method) => Malformed::Method(class, method).fail(),
                }))
            }

            /// The request to which this method is a reply.
            pub fn answers(&self) -> Option<MethodId> {
                match self {
                    $($(Self::$name(_) => Some($request::ID),)?)*
                    _ => None,
                }
            }
        }

        impl Encode for Method<'_> {
            fn id(&self) -> MethodId {
                match self {
                    $(Self::$name(method) => method.id(),)*
                }
            }

            fn encode(&self, out: &mut BytesMut) {
                match self {
                    $(Self::$name(method) => method.encode(out),)*
                }
            }
        }

        $(
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            pub struct $name $(<$life>)? {
                $(pub $field: $type,)*
            }

            impl $(<$life>)? $name $(<$life>)? {
                pub const ID: MethodId = MethodId($class, $method);

                #[inline]
                fn parse<'i $(: $life)?>(input: &'i [u8]) -> Parsed<'i, Self> {
                    let _bits = &mut Bits::default();
                    $(let (input, $field) = Field::parse_packed(input, _bits)?;)*
                    Ok((input, Self { $($field),* }))
                }
            }

            impl $(<$life>)? Encode for $name $(<$life>)? {
                fn id(&self) -> MethodId {
                    Self::ID
                }

                #[inline]
                fn encode(&self, out: &mut BytesMut) {
                    Self::ID.put(out);
                    let _bits = &mut Bits::default();
                    $(self.$field.put_packed(out, _bits);)*
                }
            }
        )*
    };
}

include!("../../spec/methods.rs");
