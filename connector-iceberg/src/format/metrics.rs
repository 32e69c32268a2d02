//! What a manifest says of each column in a file, taken from the file's footer.

use std::collections::{HashMap, HashSet};

use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::statistics::Statistics;

use super::datum::Datum;
use super::metadata::Metadata;
use super::properties::METRICS;
use super::schema::{Primitive, Schema};
use super::transform::first_letters;

/// Each list is by field id.
#[derive(Debug, Clone, Default)]
pub(crate) struct Metrics {
    pub(super) column_sizes: Vec<(i32, i64)>,
    pub(super) value_counts: Vec<(i32, i64)>,
    pub(super) null_counts: Vec<(i32, i64)>,
    pub(super) nan_counts: Vec<(i32, i64)>,
    pub(crate) lower_bounds: Vec<(i32, Vec<u8>)>,
    pub(crate) upper_bounds: Vec<(i32, Vec<u8>)>,
}

/// How much a table wants recorded of a column.
#[derive(Clone, Copy, PartialEq)]
enum Detail {
    Nothing,
    Counts,
    /// With bounds of up to this length.
    Bounds(usize),
}

/// Takes the metrics that a table wants.
pub(crate) struct Measurer(HashMap<i32, (Primitive, Detail)>);

impl Metrics {
    pub(crate) fn measurer(metadata: &Metadata, schema: &Schema) -> Measurer {
        const USUAL_COLUMNS: i64 = 100;
        let (usual, mut modes) = (metadata.property(METRICS).and_then(Detail::named), HashMap::new());
        let most = metadata.number("write.metadata.metrics.max-inferred-column-defaults").unwrap_or(USUAL_COLUMNS);
        for (nth, field) in (0..).zip(schema.all_fields()) {
            let path = schema.path_to(field.id).map(|path| Vec::from_iter(path.iter().map(|own| own.name.as_str())));
            let own = path.as_ref().map(|names| format!("write.metadata.metrics.column.{}", names.join(".")));
            let own = own.and_then(|name| Detail::named(metadata.property(&name)?));
            let mode = own.or(usual).unwrap_or(if nth < most { Detail::Bounds(16) } else { Detail::Nothing });
            // What is inside a list or a map has no path, and gets no metrics.
            modes.extend(field.primitive().filter(|_| path.is_some()).map(|primitive| (field.id, (primitive, mode))));
        }
        Measurer(modes)
    }

    /// The lower and the upper bound of a field.
    pub(crate) fn bounds(&self, id: i32) -> Option<[&[u8]; 2]> {
        let [lower, upper] = [&self.lower_bounds, &self.upper_bounds].map(|all| all.iter().find(|own| own.0 == id));
        Some([&lower?.1, &upper?.1])
    }
}

impl Detail {
    fn named(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().as_str() {
            "none" => Self::Nothing,
            "counts" => Self::Counts,
            "full" => Self::Bounds(usize::MAX),
            other => Self::Bounds(other.strip_prefix("truncate(")?.strip_suffix(')')?.parse().ok()?),
        })
    }
}

impl Measurer {
    /// The floats in the columns `with_nan` get neither bounds nor a count of their NaNs.
    pub(crate) fn measure(&self, footer: &ParquetMetaData, with_nan: &HashSet<String>) -> Metrics {
        let mut metrics = Metrics::default();
        for (leaf, column) in footer.file_metadata().schema_descr().columns().iter().enumerate() {
            let about = column.self_type().get_basic_info();
            let wanted = about.has_id().then(|| self.0.get(&about.id())).flatten();
            let Some(&(primitive, mode)) = wanted.filter(|(_, mode)| *mode != Detail::Nothing) else { continue };
            let (id, chunks) = (about.id(), Vec::from_iter(footer.row_groups().iter().map(|group| group.column(leaf))));
            metrics.column_sizes.push((id, chunks.iter().map(|chunk| chunk.compressed_size()).sum()));
            metrics.value_counts.push((id, chunks.iter().map(|chunk| chunk.num_values()).sum()));
            let nulls: Option<i64> = chunks.iter().map(|chunk| null_count(chunk)).sum();
            metrics.null_counts.extend(nulls.map(|count| (id, count)));
            if matches!(primitive, Primitive::Float | Primitive::Double) {
                if with_nan.contains(&column.path().parts()[0]) {
                    continue;
                }
                metrics.nan_counts.push((id, 0));
            }
            if let Detail::Bounds(length) = mode
                && let Some([lower, upper]) = bounds(&chunks, primitive).and_then(|own| cut(own, primitive, length))
            {
                metrics.lower_bounds.push((id, lower));
                metrics.upper_bounds.push((id, upper));
            }
        }
        metrics
    }
}

fn null_count(chunk: &ColumnChunkMetaData) -> Option<i64> {
    chunk.statistics()?.null_count_opt().map(u64::cast_signed)
}

/// Readers disagree on the order of UUIDs, so those get no bounds.
fn bounds(chunks: &[&ColumnChunkMetaData], of: Primitive) -> Option<[Datum; 2]> {
    let of_chunk = |chunk: &&ColumnChunkMetaData| {
        let integer = |value: i64| match of {
            Primitive::Decimal(..) => Datum::Decimal(value.into()),
            _ => Datum::Integer(value),
        };
        let bytes = |bytes: &[u8]| match of {
            Primitive::Decimal(..) => Datum::decimal(bytes),
            _ => Some(Datum::Bytes(bytes.to_vec())),
        };
        Some(match chunk.statistics()? {
            Statistics::Boolean(own) => [*own.min_opt()?, *own.max_opt()?].map(Datum::Boolean),
            Statistics::Int32(own) => [*own.min_opt()?, *own.max_opt()?].map(i64::from).map(integer),
            Statistics::Int64(own) => [*own.min_opt()?, *own.max_opt()?].map(integer),
            Statistics::Float(own) => [*own.min_opt()?, *own.max_opt()?].map(f64::from).map(Datum::float),
            Statistics::Double(own) => [*own.min_opt()?, *own.max_opt()?].map(Datum::float),
            other => [bytes(other.min_bytes_opt()?)?, bytes(other.max_bytes_opt()?)?],
        })
    };
    let with_values = chunks.iter().filter(|chunk| null_count(chunk) != Some(chunk.num_values()));
    let all: Vec<[Datum; 2]> = with_values.map(of_chunk).collect::<Option<_>>().filter(|_| of != Primitive::Uuid)?;
    Some([all.iter().map(|own| &own[0]).min()?.clone(), all.iter().map(|own| &own[1]).max()?.clone()])
}

/// The binary form of two bounds. Texts and bytes are cut to a `length`, and the upper one is then raised.
fn cut([lower, upper]: [Datum; 2], of: Primitive, length: usize) -> Option<[Vec<u8>; 2]> {
    let [mut lower, mut upper] = [lower, upper].map(|bound| bound.to_bytes(of));
    match of {
        Primitive::String => {
            lower.truncate(first_letters(str::from_utf8(&lower).ok()?, length).len());
            let mut start = first_letters(str::from_utf8(&upper).ok()?, length).to_owned();
            if start.len() < upper.len() {
                let next = std::iter::from_fn(|| start.pop()).find_map(|last| char::from_u32(u32::from(last) + 1))?;
                upper = format!("{start}{next}").into();
            }
        }
        Primitive::Binary => {
            lower.truncate(length);
            if upper.len() > length {
                let last = upper[..length].iter().rposition(|byte| *byte < u8::MAX)?;
                upper.truncate(last + 1);
                upper[last] += 1;
            }
        }
        // A footer has cut those that are very long.
        Primitive::Fixed(whole) if lower.len().min(upper.len()) != whole as usize => return None,
        _ => {}
    }
    Some([lower, upper])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_bound_still_holds() {
        let both = |bytes: &[u8], of| cut([Datum::Bytes(bytes.into()), Datum::Bytes(bytes.into())], of, 2);
        assert_eq!(both(b"ab", Primitive::String), Some([b"ab".into(), b"ab".into()]));
        assert_eq!(both("aéz".as_bytes(), Primitive::String), Some(["aé".into(), "aê".into()]));
        assert_eq!(both("a\u{d7ff}z".as_bytes(), Primitive::String).unwrap()[1], b"b");
        assert_eq!(both(&[1, 255, 7], Primitive::Binary), Some([vec![1, 255], vec![2]]));
        assert_eq!(both(&[255, 255, 7], Primitive::Binary), None);
    }
}
