//! Every row of the method table, against a model that lays out the fields by itself.

use leveret::ShortStr;
use leveret::internals::method::*;
use leveret::internals::{LongStr, Malformed, RawTable, raw};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::{seeded, short_bytes, sized};

/// What one field is made from.
type Seed = (u64, Vec<u8>);

/// No method has more fields.
const FIELDS: usize = 9;

#[derive(Default)]
struct Layout {
    bytes: Vec<u8>,
    /// How many bits of the last octet are taken, if it holds bits.
    bits: Option<u8>,
}

impl Layout {
    fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.bits = None;
    }
}

trait Sample<'a> {
    fn sample(seed: &'a Seed, layout: &mut Layout) -> Self;
}

impl Sample<'_> for bool {
    fn sample((number, _): &Seed, layout: &mut Layout) -> Self {
        let position = layout.bits.unwrap_or(0);
        if position == 0 {
            layout.put(&[0]);
        }
        *layout.bytes.last_mut().unwrap() += (number % 2) as u8 * 2u8.pow(position.into());
        layout.bits = Some(position + 1);
        number % 2 == 1
    }
}

macro_rules! integer_samples {
    ($($integer:ty),*) => {$(
        impl Sample<'_> for $integer {
            fn sample((number, _): &Seed, layout: &mut Layout) -> Self {
                layout.put(&(*number as Self).to_be_bytes());
                *number as Self
            }
        }
    )*};
}

integer_samples!(u8, u16, u32, u64);

impl Sample<'_> for MethodId {
    fn sample(seed: &Seed, layout: &mut Layout) -> Self {
        let both = u32::sample(seed, layout);
        Self((both >> 16) as u16, both as u16)
    }
}

impl<'a> Sample<'a> for ShortStr<'a> {
    fn sample((_, bytes): &'a Seed, layout: &mut Layout) -> Self {
        layout.put(&[&[bytes.len() as u8], &bytes[..]].concat());
        raw::short_str(bytes).unwrap()
    }
}

impl<'a> Sample<'a> for LongStr<'a> {
    fn sample((_, bytes): &'a Seed, layout: &mut Layout) -> Self {
        layout.put(&sized(bytes));
        Self(bytes)
    }
}

impl<'a> Sample<'a> for RawTable<'a> {
    fn sample(seed: &'a Seed, layout: &mut Layout) -> Self {
        Self(LongStr::sample(seed, layout).0)
    }
}

macro_rules! methods {
    ($(
        $name:ident $(<$life:lifetime>)? = ($class:literal, $method:literal)
        $(answers $request:ident)? { $($field:ident: $type:ty),* $(,)? }
    )*) => {
        /// One of each method, with its payload.
        fn every_method(seeds: &[Seed]) -> Vec<(Method<'_>, Vec<u8>)> {
            vec![$({
                let (mut layout, mut _seeds) = (Layout::default(), seeds.iter());
                layout.put([u16::to_be_bytes($class), u16::to_be_bytes($method)].as_flattened());
                let method = $name {
                    $($field: Sample::sample(_seeds.next().unwrap(), &mut layout)),*
                };
                (Method::$name(method), layout.bytes)
            }),*]
        }
    };
}

include!("../../spec/methods.rs");

fn seeds() -> impl Strategy<Value = Vec<Seed>> {
    vec((any::<u64>(), short_bytes()), FIELDS)
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn every_method_is_written_and_read_as_the_protocol_lays_it_out(seeds in seeds()) {
        let methods = every_method(&seeds);
        prop_assert_eq!(methods.len(), 64);
        for (method, payload) in methods {
            prop_assert_eq!(&method.to_bytes(), &payload, "{:?}", method);
            prop_assert_eq!(Method::parse(&payload), Ok(method));
        }
    }

    #[test]
    fn a_method_that_is_cut_short_anywhere_is_truncated(seeds in seeds()) {
        for (_, payload) in every_method(&seeds) {
            for length in 0..payload.len() {
                prop_assert_eq!(Method::parse(&payload[..length]), Err(Malformed::Truncated));
            }
        }
    }
}

#[test]
fn neighbouring_flags_share_an_octet_from_its_lowest_bit() {
    let queue = raw::short_str("q").unwrap();
    let declare = QueueDeclare { queue, durable: true, auto_delete: true, ..Default::default() };
    assert_eq!(declare.to_bytes(), &b"\0\x32\0\x0a\0\0\x01q\x0a\0\0\0\0"[..]);
}

#[test]
fn an_unknown_method_is_refused_by_number() {
    assert_eq!(Method::parse(b"\0\x1e\0\x0a"), Err(Malformed::Method(30, 10)));
    assert_eq!(Method::parse(b"\0\x28\0\x29"), Err(Malformed::Method(40, 41)));
}

#[test]
fn a_login_does_not_print_its_password() {
    let response = LongStr(b"\0user\0hunter2");
    let shown = format!("{:?}", ConnectionStartOk { response, ..Default::default() });
    assert!(shown.contains("response: <13 bytes>"), "{shown}");
}
