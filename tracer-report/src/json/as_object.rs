//! For `#[serde(with)]`: a list of names and values as an object, whose order is kept.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub fn serialize<S: Serializer>(
    pairs: &[(impl Serialize, impl Serialize)],
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}

pub fn deserialize<'de, D, Pairs, Name, Value>(from: D) -> Result<Pairs, D::Error>
where
    D: Deserializer<'de>,
    Pairs: AsRef<[(Name, Value)]> + FromIterator<(Name, Value)>,
    Name: From<String>,
    Value: DeserializeOwned,
{
    let pair = |(name, json)| {
        Ok((
            Name::from(name),
            Value::deserialize(json).map_err(Error::custom)?,
        ))
    };
    serde_json::Map::deserialize(from)?
        .into_iter()
        .map(pair)
        .collect()
}
