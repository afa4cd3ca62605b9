//! Sending and reading serde types as JSON.

use serde::{Deserialize, Serialize};

use crate::{Delivery, Error, ErrorKind, Message, Result};

impl Message {
    /// A message of type `application/json` that holds `value`. Needs the `json` feature.
    ///
    /// ```
    /// let message = leveret::Message::serialize(&("order", 7))?;
    /// assert_eq!(message.body(), r#"["order",7]"#);
    /// # Ok::<(), leveret::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Invalid`](ErrorKind::Invalid) if `value` has no JSON form, such as a map keyed by tuples.
    pub fn serialize<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        serde_json::to_vec(value)
            .map(Self::json)
            .map_err(|error| Error::invalid(format!("the value has no JSON form: {error}")))
    }
}

impl Delivery {
    /// The body read as JSON, whatever its content type says. Needs the `json` feature.
    ///
    /// # Errors
    ///
    /// [`Malformed`](ErrorKind::Malformed), with the line and column, if the body is not JSON or
    /// does not fit `T`. The delivery is still to be settled.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        let text = self.text()?;
        // .NET writes a byte-order mark.
        serde_json::from_str(text.strip_prefix('\u{feff}').unwrap_or(text)).map_err(|error| {
            Error::new(ErrorKind::Malformed, format!("the body is not the JSON expected: {error}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::testing::TestDelivery;

    fn deliver(message: Message) -> Delivery {
        TestDelivery::new(message).build().unwrap().0
    }

    #[test]
    fn a_value_comes_back_as_it_was_sent() {
        let delivery = deliver(Message::serialize(&("café", u64::MAX)).unwrap());
        assert_eq!(delivery.properties().content_type().unwrap(), "application/json");
        assert_eq!(delivery.json::<(&str, u64)>().unwrap(), ("café", u64::MAX));
    }

    #[test]
    fn a_byte_order_mark_is_skipped() {
        assert_eq!(deliver(Message::json("\u{feff}[1]")).json::<[u8; 1]>().unwrap(), [1]);
    }

    #[test]
    fn a_compressed_body_is_called_so() {
        for (encoding, phrase) in
            [("GZIP", "compressed"), ("gzip:UTF-8", "compressed"), ("utf-8", "not text")]
        {
            let delivery = deliver(Message::from(b"\x1f\x8b\x08").content_encoding(encoding));
            for error in [delivery.text().unwrap_err(), delivery.json::<u8>().unwrap_err()] {
                assert!(error.to_string().contains(phrase), "{error}");
            }
        }
    }

    #[test]
    fn a_body_of_another_shape_is_malformed() {
        let error = deliver(Message::json("[1,\n true]")).json::<Vec<u8>>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Malformed);
        assert!(error.to_string().contains("line 2"), "{error}");
    }

    #[test]
    fn a_value_without_a_json_form_is_invalid() {
        let error = Message::serialize(&BTreeMap::from([((1, 2), 3)])).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
    }
}
