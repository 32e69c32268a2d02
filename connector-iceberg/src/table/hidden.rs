//! Works out which rows of a data file are deleted: by a vector, by position deletes, or by equality deletes.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use merge_core::{Batches, Error, KeyIndex, Result};
use merge_lake::read::OpenFile;
use merge_lake::table::of_framed;
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use super::listing::{FILE_PATH_ID, Scope};
use crate::catalog::Loaded;
use crate::error::damaged;
use crate::format::{Content, DataFile, Entry, Field, Layout, Partition, Primitive, Schema, file_name_of};

/// The columns of a position delete file.
pub(crate) fn position_fields() -> [Field; 2] {
    [
        Field::new(FILE_PATH_ID, "file_path", true, Primitive::String.into()),
        Field::new(FILE_PATH_ID - 1, "pos", true, Primitive::Long.into()),
    ]
}

/// The delete files of a snapshot that apply to several data files, as far as they have been read.
#[derive(Default)]
pub(super) struct Deletes {
    /// By a delete file's path, the positions in each data file.
    positions: ReadOnce<String, HashMap<String, RoaringTreemap>>,
    /// By their columns' ids, and by their partition unless they are for the whole table.
    keys: ReadOnce<(Vec<i64>, Option<Partition>), DeletedKeys>,
}

/// The keys of some equality deletes, each with the last sequence number that deleted it.
struct DeletedKeys {
    index: KeyIndex,
    deleted_at: Vec<i64>,
}

/// Values that are read by the first thread to ask for them, while others wait. A reading must start no parallel work.
struct ReadOnce<K, V>(Mutex<HashMap<K, Slot<V>>>);

type Slot<V> = Arc<Mutex<Option<Arc<V>>>>;

impl<K, V> Default for ReadOnce<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V> ReadOnce<K, V> {
    fn get(&self, key: K, read: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        let slot = Arc::clone(self.0.lock().entry(key).or_default());
        match &mut *slot.lock() {
            Some(value) => Ok(Arc::clone(value)),
            none => Ok(Arc::clone(none.insert(read()?.into()))),
        }
    }
}

impl Deletes {
    /// `equality_deletes` are all those of the snapshot.
    pub(super) fn hidden_rows(
        &self,
        table: &Loaded,
        equality_deletes: &[Arc<Entry>],
        file: &DataFile,
    ) -> Result<RoaringTreemap> {
        let (mut hidden, mut groups) = (RoaringTreemap::new(), BTreeSet::new());
        for deletes in &file.deletes {
            match (deletes.vector, Scope::of(deletes, &table.metadata)?) {
                _ if deletes.content == Content::EqualityDeletes => drop(groups.insert(group_of(deletes, table)?)),
                (Some(place), _) => hidden |= read_vector(table, deletes, place)?,
                (None, Scope::File(_)) => {
                    read_positions(table, deletes, false)?.into_values().for_each(|own| hidden |= own)
                }
                (None, _) => {
                    let by_file = self.positions.get(deletes.path.clone(), || read_positions(table, deletes, true))?;
                    by_file.get(&file.entry.path).into_iter().for_each(|own| hidden |= own);
                }
            }
        }
        for group in groups {
            let fields = equality_fields(table, &group.0)?;
            let members = equality_deletes.iter().filter(|own| group_of(own, table).is_ok_and(|own| own == group));
            let keys = self.keys.get(group.clone(), || DeletedKeys::read(table, members, &fields))?;
            hidden |= keys.positions_in(table, &file.entry, fields)?;
        }
        // The count of those that stay is worked out from these.
        hidden.remove_range(file.entry.record_count.cast_unsigned()..);
        Ok(hidden)
    }
}

/// Some `fields` of every row of a file.
fn read(table: &Loaded, entry: &Arc<Entry>, fields: Vec<Field>) -> Result<Batches> {
    let layout = Arc::new(Layout::new(&table.metadata, &Schema { fields, ..Schema::default() })?);
    let open = OpenFile::with_layout(Arc::clone(&table.storage), layout.clone(), &DataFile::from(Arc::clone(entry)))?;
    Ok(open.read_except(&RoaringTreemap::new(), &layout.table.schema()))
}

fn read_vector(table: &Loaded, entry: &Entry, (offset, length): (i64, i64)) -> Result<RoaringTreemap> {
    let unfit = || damaged(&entry.path, "a deletion vector in it is damaged");
    let end = offset.checked_add(length).filter(|end| (0..*end).contains(&offset)).ok_or_else(unfit)?;
    let bytes = table.storage.read(&file_name_of(&entry.path), offset.cast_unsigned()..end.cast_unsigned())?;
    of_framed(&bytes).filter(|bitmap| bitmap.len() == entry.record_count.cast_unsigned()).ok_or_else(unfit)
}

/// The positions of a delete file, by their data file if it `has_paths` worth reading.
fn read_positions(table: &Loaded, entry: &Arc<Entry>, has_paths: bool) -> Result<HashMap<String, RoaringTreemap>> {
    let mut by_file: HashMap<String, RoaringTreemap> = HashMap::new();
    for rows in read(table, entry, position_fields()[usize::from(!has_paths)..].to_vec())? {
        let rows = rows?;
        let positions = rows.column(rows.num_columns() - 1).as_primitive::<Int64Type>().values();
        let path_of = |row: usize| rows.column(0).as_string_opt::<i32>().map_or("", |paths| paths.value(row));
        for run in Vec::from_iter(0..rows.num_rows()).chunk_by(|left, right| path_of(*left) == path_of(*right)) {
            let own = run.iter().map(|row| positions[*row].cast_unsigned());
            let own = RoaringTreemap::from_sorted_iter(own.clone()).unwrap_or_else(|_| own.collect());
            *by_file.entry(path_of(run[0]).to_owned()).or_default() |= own;
        }
    }
    Ok(by_file)
}

/// What the equality deletes that can share an index have in common.
fn group_of(deletes: &Entry, table: &Loaded) -> Result<(Vec<i64>, Option<Partition>)> {
    let ids = deletes.equality_ids.clone().filter(|ids| !ids.is_empty());
    let ids = ids.ok_or_else(|| damaged(&deletes.path, "its equality deletes name no columns"))?;
    Ok((ids, (Scope::of(deletes, &table.metadata)? != Scope::Table).then(|| deletes.partition.clone())))
}

/// The columns of these `ids`. One that has been dropped still counts.
fn equality_fields(table: &Loaded, ids: &[i64]) -> Result<Vec<Field>> {
    let schemas = table.metadata.schema_history();
    let field = |id: &i64| {
        let mut columns = schemas.iter().rev().flat_map(|schema| &schema.fields);
        let column = columns.find(|own| i64::from(own.id) == *id).ok_or_else(|| {
            let cause = "the table has equality deletes by a member of a struct";
            Error::unsupported(cause, "have Spark's rewrite_data_files apply them first")
        })?;
        Ok(Field { name: id.to_string(), required: false, ..column.clone() })
    };
    ids.iter().map(field).collect()
}

impl DeletedKeys {
    fn read<'a>(table: &Loaded, files: impl Iterator<Item = &'a Arc<Entry>>, fields: &[Field]) -> Result<Self> {
        let types = fields.iter().map(|field| Ok(field.in_rows()?.data_type().clone()));
        let (mut index, mut deleted_at) = (KeyIndex::new(types.collect::<Result<Vec<_>>>()?, 0)?, Vec::new());
        for entry in files {
            for rows in read(table, entry, fields.to_vec())? {
                let numbers = index.insert(rows?.columns())?;
                deleted_at.resize(index.len(), i64::MIN);
                for number in numbers {
                    deleted_at[number as usize] = entry.sequence_number.max(deleted_at[number as usize]);
                }
            }
        }
        Ok(Self { index, deleted_at })
    }

    /// The rows of a data file that were deleted after it was written.
    fn positions_in(&self, table: &Loaded, data: &Arc<Entry>, fields: Vec<Field>) -> Result<RoaringTreemap> {
        let (mut positions, mut start) = (RoaringTreemap::new(), 0);
        for rows in read(table, data, fields)? {
            let rows = rows?;
            let found = self.index.find(rows.columns())?.into_iter();
            let deleted = found.filter(|(_, key)| self.deleted_at[*key as usize] > data.sequence_number);
            positions.extend(deleted.map(|(row, _)| start + row as u64));
            start += rows.num_rows() as u64;
        }
        Ok(positions)
    }
}
