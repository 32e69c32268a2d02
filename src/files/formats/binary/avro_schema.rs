//! An Avro file's schema: as Arrow's decoder can take it, and as far as it shows where a record ends.

use std::collections::HashMap;
use std::rc::Rc;

use merge_core::kit::DEEPEST_NESTING;
use serde_json::Value;

/// How a value is laid out.
pub(super) enum Layout {
    /// So many bytes.
    Fixed(usize),
    Varint,
    /// A length, and so many bytes.
    Bytes,
    Record(Vec<Rc<Layout>>),
    /// The items of an array, or the keys and values of a map.
    Blocks(Rc<Layout>),
    Union(Vec<Rc<Layout>>),
}

/// Reads a schema, and mends in it what the decoder would misread. The error says what cannot be read.
pub(super) fn layout_of(schema: &mut Value) -> Result<Rc<Layout>, String> {
    Named::default().layout(schema, "").map(|(layout, _)| layout)
}

/// The types that have a name. Each has its number of leaves, or nothing while it is being read.
#[derive(Default)]
struct Named {
    types: HashMap<String, Option<(Rc<Layout>, usize)>>,
    depth: usize,
}

impl Named {
    fn layout(&mut self, schema: &mut Value, namespace: &str) -> Result<(Rc<Layout>, usize), String> {
        /// A few names that each use the last twice would make millions.
        const MOST_LEAVES: usize = 100_000;
        self.depth += 1;
        let (layout, leaves) = match schema {
            _ if self.depth > 3 * DEEPEST_NESTING => return Err(format!("it is nested over {DEEPEST_NESTING} deep")),
            Value::String(name) => self.by_name(name, namespace)?,
            Value::Array(branches) => self.all(branches.iter_mut(), namespace, Layout::Union)?,
            Value::Object(_) => self.of_object(schema, namespace)?,
            _ => return Err("a type is missing".to_owned()),
        };
        self.depth -= 1;
        if leaves > MOST_LEAVES { Err(format!("it has over {MOST_LEAVES} members")) } else { Ok((layout, leaves)) }
    }

    fn by_name(&self, name: &str, namespace: &str) -> Result<(Rc<Layout>, usize), String> {
        let layout = match name {
            "null" => Layout::Fixed(0),
            "boolean" => Layout::Fixed(1),
            "float" => Layout::Fixed(4),
            "double" => Layout::Fixed(8),
            "int" | "long" => Layout::Varint,
            "bytes" | "string" => Layout::Bytes,
            _ => {
                let known = self.types.get(&full_name(name, namespace)).or_else(|| self.types.get(name));
                let known = known.ok_or_else(|| format!("the type `{name}` is unknown"))?;
                return known.clone().ok_or_else(|| format!("the type `{name}` holds itself, as no table's type can"));
            }
        };
        Ok((Rc::new(layout), 1))
    }

    fn all<'a>(
        &mut self,
        schemas: impl Iterator<Item = &'a mut Value>,
        namespace: &str,
        together: fn(Vec<Rc<Layout>>) -> Layout,
    ) -> Result<(Rc<Layout>, usize), String> {
        let (layouts, leaves): (_, Vec<usize>) =
            schemas.map(|own| self.layout(own, namespace)).collect::<Result<_, _>>()?;
        Ok((Rc::new(together(layouts)), leaves.iter().sum::<usize>().max(1)))
    }

    fn of_object(&mut self, schema: &mut Value, outer: &str) -> Result<(Rc<Layout>, usize), String> {
        mend(schema);
        let name = schema["name"].as_str().map(|name| full_name(name, schema["namespace"].as_str().unwrap_or(outer)));
        let namespace = name
            .as_deref()
            .map_or(outer, |name| name.rsplit_once('.').map_or("", |(namespace, _)| namespace))
            .to_owned();
        self.types.extend(name.clone().map(|name| (name, None)));
        let own = match schema["type"].as_str().unwrap_or_default().to_owned().as_str() {
            "record" | "error" => {
                let fields =
                    schema["fields"].as_array_mut().into_iter().flatten().filter_map(|field| field.get_mut("type"));
                self.all(fields, &namespace, Layout::Record)?
            }
            "enum" => (Rc::new(Layout::Varint), 1),
            "fixed" => {
                let size = schema["size"].as_u64().and_then(|size| u16::try_from(size).ok());
                (Rc::new(Layout::Fixed(size.ok_or("a fixed type has no size below 65536")?.into())), 1)
            }
            "array" => self
                .layout(&mut schema["items"], &namespace)
                .map(|(item, leaves)| (Rc::new(Layout::Blocks(item)), leaves))?,
            "map" => {
                let (value, leaves) = self.layout(&mut schema["values"], &namespace)?;
                (Rc::new(Layout::Blocks(Rc::new(Layout::Record(vec![Rc::new(Layout::Bytes), value])))), leaves)
            }
            _ => self.layout(&mut schema["type"], &namespace)?,
        };
        self.types.extend(name.map(|name| (name, Some(own.clone()))));
        Ok(own)
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}

fn mend(schema: &mut Value) {
    /// Arrow's widest. BigQuery's has 77 digits, of which the first is seldom used.
    const MOST_DIGITS: u64 = 76;
    let is_uuid_text = schema["logicalType"] == "uuid" && schema["type"] == "string";
    let Some(members) = schema.as_object_mut() else { return };
    if is_uuid_text {
        members.shift_remove("logicalType");
    }
    for (name, value) in members.iter_mut().filter(|(name, _)| ["precision", "scale"].contains(&name.as_str())) {
        if let Some(number) = value.as_u64().or_else(|| value.as_str()?.parse().ok()) {
            *value = if name == "precision" { number.min(MOST_DIGITS) } else { number }.into();
        }
    }
}

/// Reads a number, as a file has it.
pub(super) fn varint(mut next_byte: impl FnMut() -> Option<u8>) -> Option<i64> {
    let mut bits = 0_u64;
    for shift in (0..64).step_by(7) {
        let byte = next_byte()?;
        bits |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((bits >> 1).cast_signed() ^ -(bits & 1).cast_signed());
        }
    }
    None
}

impl Layout {
    /// Passes over so many values at the start of the bytes. `budget` limits their number, since some take no room.
    pub(super) fn skip(&self, count: u64, bytes: &mut &[u8], budget: &mut u64) -> Option<()> {
        let number = |bytes: &mut &[u8]| varint(|| bytes.split_off_first().copied());
        *budget = budget.checked_sub(count)?;
        for _ in 0..count {
            match self {
                Self::Fixed(size) => _ = bytes.split_off(..*size)?,
                Self::Varint => _ = number(bytes)?,
                Self::Bytes => {
                    let length = usize::try_from(number(bytes)?).ok()?;
                    bytes.split_off(..length)?;
                }
                Self::Record(fields) => fields.iter().try_for_each(|field| field.skip(1, bytes, budget))?,
                Self::Union(branches) => branches.get(usize::try_from(number(bytes)?).ok()?)?.skip(1, bytes, budget)?,
                Self::Blocks(item) => {
                    while let items @ (..=-1 | 1..) = number(bytes)? {
                        // A negative count has the block's size after it.
                        if items < 0 {
                            number(bytes)?;
                        }
                        item.skip(items.unsigned_abs(), bytes, budget)?;
                    }
                }
            }
        }
        Some(())
    }
}
