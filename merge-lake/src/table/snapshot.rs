//! The traits by which a format shows one version of a table.

use std::hash::Hash;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, Fields};
use merge_core::{Entries, RecordQuery, Result, Table};
use roaring::RoaringTreemap;

use crate::storage::Storage;

/// A Parquet file of a table's rows. It equals another only if the same rows are hidden in both.
pub trait DataFile: Clone + PartialEq + Send + Sync + 'static {
    /// What the files of one partition have in common.
    type Partition: Clone + Ord + Hash + Send + Sync + 'static;

    /// The path as the table spells it, which tells the file from all others.
    fn path(&self) -> &str;

    /// Its name for its [`Storage`].
    fn name(&self) -> String;

    /// Its bytes.
    fn size(&self) -> u64;

    /// The partition that it belongs to.
    fn partition(&self) -> &Self::Partition;

    /// A number that is higher for a file that was written later.
    fn age(&self) -> i64;

    /// How many rows it stores, if that is known without opening it.
    fn row_count(&self) -> Option<u64>;

    /// Whether some of those may be hidden.
    fn hides_rows(&self) -> bool;

    /// Whether it may be joined with other files of its partition.
    fn may_be_joined(&self) -> bool;

    /// The id of its first row and the version of its rows, for those that do not [store](Tracking) their own.
    fn lineage(&self) -> (Option<i64>, Option<i64>);
}

/// The hidden columns that hold the ids and versions of rows which have moved to another file.
#[derive(Clone)]
pub struct Tracking {
    /// Each row's id.
    pub ids: Field,
    /// The version that last changed each row.
    pub versions: Field,
}

/// What a table knows of one column's values in one file, each as an array of one.
pub enum Bounds {
    /// Nothing certain.
    Unknown,
    /// Those that are not NULL are from the first to the second.
    Between(ArrayRef, ArrayRef),
    /// All have this value, which may be NULL.
    Exactly(ArrayRef),
}

/// How a table's columns relate to what its files store.
pub trait Layout<F>: Send + Sync {
    /// The columns.
    fn table(&self) -> &Table;

    /// Set if rows keep their ids and versions when they move.
    fn tracking(&self) -> Option<&Tracking>;

    /// Why the table's columns cannot be found among a file's, if they cannot.
    fn fault_of(&self, stored: &Fields) -> Option<&'static str>;

    /// Where a column or a struct's member is among those of a file. One that is newer than the file is not.
    fn find(&self, field: &Field, stored: &Fields) -> Option<usize>;

    /// Whether a column is never read from a file, even from one that has it.
    fn is_outside_files(&self, _column: &str) -> bool {
        false
    }

    /// The value of a column or a member that a file lacks, as an array of one. `None` stands for NULL.
    fn absent_value(&self, file: &F, field: &Field, is_column: bool) -> Result<Option<ArrayRef>>;

    /// The bounds of each of the `columns` in a file.
    fn bounds(&self, file: &F, columns: &[&Field]) -> Result<Vec<Bounds>>;
}

/// One version of a table.
pub trait Snapshot: Send + Sync + 'static {
    /// The format's entry for a data file.
    type File: DataFile;

    /// Where its files are.
    fn storage(&self) -> Arc<dyn Storage>;

    /// How to read them.
    fn layout(&self) -> Arc<dyn Layout<Self::File>>;

    /// The live files, oldest first.
    fn files(&self) -> Result<&[Self::File]>;

    /// The positions in one of those that are deleted.
    fn hidden_rows(&self, file: &Self::File) -> Result<RoaringTreemap>;

    /// How many those are.
    fn hidden_count(&self, file: &Self::File) -> Result<u64> {
        Ok(self.hidden_rows(file)?.len())
    }

    /// The number that the table has for a batch name.
    fn batch_number(&self, name: &str) -> Result<Option<i64>>;

    /// Entries of the table's record.
    fn record(&self, query: &RecordQuery) -> Result<Entries>;

    /// Makes the version durable, which a writer that was killed may not have done.
    fn sync(&self) -> Result<()> {
        Ok(())
    }

    /// Fails with a conflict unless the files that a write has made for this version, since it `began`, suit a `later`
    /// one too.
    fn check_suits(&self, later: &Self, began: SystemTime) -> Result<()>;
}
