//! Fields that need more than postcard's own rules.

use serde::de::{DeserializeOwned, Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The most members, buyers or words in one call.
pub const MAX_LIST: usize = 1_000_000;

/// Refuses a longer list before it is built, as an element takes far more memory than message.
pub fn bounded<'de, D, L>(input: D) -> Result<L, D::Error>
where
    D: Deserializer<'de>,
    L: Default + IntoIterator<Item: Deserialize<'de>> + Extend<L::Item>,
{
    struct List<L>(L);
    impl<'de, L: IntoIterator<Item: Deserialize<'de>> + Extend<L::Item>> Visitor<'de> for List<L> {
        type Value = L;

        fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
            write!(out, "at most {MAX_LIST} elements")
        }

        fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<L, A::Error> {
            let length = elements.size_hint().unwrap_or(usize::MAX);
            if length > MAX_LIST {
                return Err(Error::invalid_length(length, &self));
            }
            while let Some(element) = elements.next_element()? {
                self.0.extend([element]);
            }
            Ok(self.0)
        }
    }
    input.deserialize_seq(List(L::default()))
}

/// For a field that was added at the end of a message: `None` if the sender does not know it yet.
pub fn added<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Option<T>, D::Error> {
    struct Field<T>(Option<T>);
    impl<'de, T: Deserialize<'de>> Visitor<'de> for Field<T> {
        type Value = Option<T>;

        fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
            out.write_str("an optional field")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut bytes: A) -> Result<Option<T>, A::Error> {
            // The tag of an `Option`. Reading one byte fails only at the end of the message.
            match bytes.next_element::<u8>() {
                Err(_) | Ok(None | Some(0)) => Ok(self.0),
                Ok(Some(_)) => bytes.next_element(),
            }
        }
    }
    input.deserialize_tuple(2, Field(None))
}

/// A value that travels with its length. So it can get fields at its end, although it stands in the
/// middle of a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record<T>(pub T);

impl<T: Serialize> Serialize for Record<T> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let bytes = postcard::to_extend(&self.0, Vec::with_capacity(256));
        out.serialize_bytes(&bytes.map_err(serde::ser::Error::custom)?)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Record<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        postcard::from_bytes(Deserialize::deserialize(input)?).map(Self).map_err(Error::custom)
    }
}
