//! Takes rows out of data files: by deletion vector, or by writing each file again without them.

use std::collections::HashMap;
use std::sync::Arc;

use merge_core::Result;
use rayon::prelude::*;
use roaring::RoaringTreemap;

use crate::actions::DataFile;
use crate::deletion_vector;
use crate::output::Output;
use crate::parquet_file::ParquetFile;
use crate::reader::OpenFile;
use crate::reuse;
use crate::statistics::Statistics;

/// A file, and all of its rows that are to be gone, those hidden before included.
#[derive(Clone)]
pub(crate) struct Thinned {
    pub(crate) open: OpenFile,
    pub(crate) gone: RoaringTreemap,
}

/// Makes the files that take the place of thinned ones, and remembers them for the attempt after a lost race.
pub(crate) struct Replacer {
    output: Arc<Output>,
    may_hide: bool,
    /// By a file's path: that file, the rows that went, and its replacement.
    made: HashMap<String, (DataFile, RoaringTreemap, DataFile)>,
}

impl Replacer {
    pub(crate) fn new(output: &Arc<Output>, may_hide: bool) -> Self {
        Self { output: Arc::clone(output), may_hide, made: HashMap::new() }
    }

    /// A file that loses every row has no replacement.
    pub(crate) fn replace(&mut self, thinned: &[Thinned]) -> Result<Vec<DataFile>> {
        let surviving = || thinned.iter().filter(|file| file.gone.len() < file.open.row_count());
        let is_made = |Thinned { open, gone }: &Thinned| {
            self.made.get(&open.file.path).is_some_and(|made| made.0 == open.file && made.1 == *gone)
        };
        // Past a half, every reader would decode more hidden rows than a rewrite has to copy once.
        let (to_hide, to_rewrite): (Vec<&Thinned>, Vec<&Thinned>) = surviving()
            .filter(|file| !is_made(file))
            .partition(|file| self.may_hide && file.gone.len() * 2 <= file.open.row_count());
        tracing::debug!(hidden = to_hide.len(), rewritten = to_rewrite.len(), "replacing files");
        let output = &self.output;
        let (hidden, rewritten) = rayon::join(
            || hide(output, &to_hide),
            || to_rewrite.par_iter().with_max_len(1).map(|file| rewrite(output, file)).collect::<Result<Vec<_>>>(),
        );
        for (Thinned { open, gone }, new) in to_hide.into_iter().chain(to_rewrite).zip([hidden?, rewritten?].concat()) {
            self.made.insert(open.file.path.clone(), (open.file.clone(), gone.clone(), new));
        }
        Ok(surviving().filter_map(|file| Some(self.made.get(&file.open.file.path)?.2.clone())).collect())
    }
}

fn hide(output: &Output, files: &[&Thinned]) -> Result<Vec<DataFile>> {
    let vectors = deletion_vector::write(&output.additions, &files.iter().map(|file| &file.gone).collect::<Vec<_>>())?;
    let hidden = files.iter().zip(vectors).map(|(Thinned { open, .. }, vector)| {
        // The count stays that of the physical rows, and a bound may now belong to a hidden one.
        let mut statistics = Statistics::of(&open.file);
        (statistics.num_records, statistics.tight_bounds) = (Some(open.row_count()), Some(false));
        DataFile { stats: statistics.to_json(), deletion_vector: Some(vector), ..open.file.clone() }
    });
    Ok(hidden.collect())
}

pub(crate) fn rewrite(output: &Arc<Output>, Thinned { open, gone }: &Thinned) -> Result<DataFile> {
    let mut file = ParquetFile::create(output, open.file.constants.partition_values.clone(), None)?;
    for row_group in 0..open.row_group_count() {
        let kept = open.rows_except(row_group, gone);
        if kept.is_empty() {
            continue;
        }
        let reused = reuse::columns(open, row_group, &kept, output, file.leaves())?;
        file.add_row_group(reused, |position| {
            let batches = open.read(row_group, &kept, &Arc::new(output.columns.project(&[position])?))?;
            Ok(batches.map(|batch| Ok(batch?.column(0).clone())))
        })?;
    }
    file.finish()
}
