//! A record that is parsed only as far as it is read. Whole trees of values would take several times as long to load.

use std::borrow::Cow;
use std::fmt;
use std::ops::Index;
use std::sync::OnceLock;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;
use shakedown_report::Status;

/// A field that it lacks is null.
pub struct Stored {
    fields: Box<[Field]>,
    /// A result fails if it says nothing known.
    pub status: Status,
}

struct Field {
    name: &'static str,
    json: &'static str,
    value: OnceLock<Box<Value>>,
}

struct Fields;

impl Visitor<'static> for Fields {
    type Value = Stored;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a record")
    }

    fn visit_map<A: MapAccess<'static>>(self, mut map: A) -> Result<Stored, A::Error> {
        let mut fields = Vec::with_capacity(32);
        while let Some((name, json)) = map.next_entry::<_, &RawValue>()? {
            fields.push(Field { name, json: json.get(), value: OnceLock::new() });
        }
        let status =
            fields.iter().find(|field| field.name == "status").and_then(|it| serde_json::from_str(it.json).ok());
        Ok(Stored { fields: fields.into(), status: status.unwrap_or(Status::Fail) })
    }
}

impl Stored {
    /// `None` unless the line is a whole record.
    pub fn parse(line: &'static str) -> Option<Self> {
        let mut parser = serde_json::Deserializer::from_str(line);
        let record = parser.deserialize_map(Fields).ok()?;
        (parser.end().is_ok() && record["record"].is_string()).then_some(record)
    }

    fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.fields.iter().map(|field| field.name)
    }

    /// A field as [`super::text`] gives it, unless it is null. Most need no parsing.
    pub fn text(&self, name: &str) -> Option<Cow<'static, str>> {
        let json = self.field(name)?.json;
        match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(text) if !text.contains('\\') => Some(text.into()),
            _ if json.bytes().all(|byte| byte.is_ascii_digit()) => Some(json.into()),
            _ => Some(&self[name]).filter(|value| !value.is_null()).map(|value| super::text(value).into()),
        }
    }

    pub fn to_value(&self) -> Value {
        self.fields
            .iter()
            .map(|field| (field.name, serde_json::from_str::<Value>(field.json).unwrap_or_default()))
            .collect()
    }
}

impl Index<&str> for Stored {
    type Output = Value;

    fn index(&self, name: &str) -> &Value {
        static NULL: Value = Value::Null;
        let parse = |json| Box::new(serde_json::from_str(json).unwrap_or_default());
        self.field(name).map_or(&NULL, |field| field.value.get_or_init(|| parse(field.json)))
    }
}
