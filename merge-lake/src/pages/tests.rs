//! Holds pages that are filtered, encoded or sifted equal to what the Arrow reader and writer make of the same rows.

use std::collections::HashSet;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, RecordBatch, StringArray,
};
use arrow::compute::kernels::cmp::{gt, lt};
use arrow::compute::{cast, filter as filter_array, max_boolean, nullif};
use arrow::datatypes::DataType;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{GzipLevel, ZstdLevel};
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData};
use parquet::file::properties::{WriterProperties, WriterVersion};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::writer::SerializedFileWriter;
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

fn values(random: &mut Random) -> ArrayRef {
    let (spread, mut last) = (*[1, 3, 40, 100_000].choose(random).unwrap(), 0);
    let (count, repeats) = (random.random_range(1..400), *[0.0, 0.95].choose(random).unwrap());
    let mut next = || {
        last = if random.random_bool(repeats) { last } else { random.random_range(-spread..spread) };
        last
    };
    let numbers: Vec<i64> = (0..count).map(|_| next()).collect();
    let (integers, each) = (Int64Array::from(numbers.clone()), numbers.iter().copied());
    let floats =
        Float64Array::from_iter_values(each.clone().map(|number| [-0.0, number as f64 / 4.0][(number != 1) as usize]));
    let long = |number: i64| ["", "é", "\u{d7ff}", "\u{10ffff}", "z"][number.rem_euclid(5) as usize].repeat(70);
    let text = |number: i64| if number == 0 { String::new() } else { format!("{}{number}", long(number)) };
    let values: ArrayRef = match random.random_range(0..9) {
        0 => Arc::new(integers),
        1 => cast(&integers, &DataType::Int32).unwrap(),
        2 => cast(&integers, &DataType::Decimal128(12, 2)).unwrap(),
        3 => Arc::new(Decimal128Array::from_iter_values(each.map(|number| i128::from(number) << 70))),
        4 => cast(&integers, &DataType::Decimal128(20, 0)).unwrap(),
        5 => cast(&floats, &DataType::Float32).unwrap(),
        6 => Arc::new(floats),
        7 => Arc::new(BinaryArray::from_iter_values(
            each.map(|number| number.to_le_bytes().repeat(number as usize % 11)),
        )),
        _ => Arc::new(StringArray::from_iter_values(each.map(text))),
    };
    let share = *[0.0, 0.0, 0.1, 0.9, 1.0].choose(random).unwrap();
    nullif(&values, &(0..count).map(|_| Some(random.random_bool(share))).collect()).unwrap()
}

fn write(values: &ArrayRef, is_optional: bool, properties: WriterProperties) -> Bytes {
    let rows = RecordBatch::try_from_iter_with_nullable([("c", Arc::clone(values), is_optional)]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties)).unwrap();
    writer.write(&rows).unwrap();
    writer.into_inner().unwrap().into()
}

fn read(file: &Bytes) -> (ArrayRef, Arc<ParquetMetaData>) {
    let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Optional);
    let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(file.clone(), options).unwrap();
    let footer = Arc::clone(builder.metadata());
    (builder.with_batch_size(1 << 20).build().unwrap().next().unwrap().unwrap().remove_column(0), footer)
}

/// The file with only the `kept` rows.
fn filtered(file: &Bytes, footer: &ParquetMetaData, kept: &[Range<usize>]) -> Option<Bytes> {
    let chunk = footer.row_group(0).column(0);
    // With an offset index and without one.
    let pages = if kept.len() % 2 == 1 { footer.offset_index().unwrap()[0][0].page_locations() } else { &[][..] };
    Some(as_file(filter(file.clone(), (chunk, pages), kept, chunk.column_descr_ptr(), Compression::SNAPPY)?, footer))
}

/// A file of this chunk, with the schema of another's `footer`.
fn as_file((bytes, close): (Bytes, ColumnCloseResult), footer: &ParquetMetaData) -> Bytes {
    let schema = footer.file_metadata().schema_descr().root_schema_ptr();
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut row_group = writer.next_row_group().unwrap();
    row_group.append_column(&bytes, close).unwrap();
    row_group.close().unwrap();
    writer.into_inner().unwrap().into()
}

fn check_page_index(values: &ArrayRef, footer: &ParquetMetaData) {
    let field = arrow::datatypes::Field::new("c", values.data_type().clone(), true);
    let converter = StatisticsConverter::from_column_index(0, &field, footer.file_metadata().schema_descr()).unwrap();
    let (bounds, offsets) = (footer.column_index().unwrap(), footer.offset_index().unwrap());
    let lower = converter.data_page_mins(bounds, offsets, &[0]).unwrap();
    let upper = converter.data_page_maxes(bounds, offsets, &[0]).unwrap();
    let nulls = converter.data_page_null_counts(bounds, offsets, &[0]).unwrap();
    let starts: Vec<usize> = offsets[0][0].page_locations().iter().map(|page| page.first_row_index as usize).collect();
    for (page, start) in starts.iter().enumerate() {
        let own = values.slice(*start, starts.get(page + 1).unwrap_or(&values.len()) - start);
        let [lower, upper] = [&lower, &upper].map(|bounds| arrow::array::Scalar::new(bounds.slice(page, 1)));
        let outside = [lt(&own, &lower), gt(&own, &upper)].map(|outside| max_boolean(&outside.unwrap()));
        assert_eq!(outside, [(own.null_count() < own.len()).then_some(false); 2]);
        assert_eq!(nulls.value(page), own.null_count() as u64);
    }
}

#[test]
fn filtering_pages_gives_the_rows_and_the_statistics_of_the_arrow_route() {
    let zipped =
        [Compression::GZIP(GzipLevel::default()), Compression::ZSTD(ZstdLevel::default()), Compression::LZ4_RAW];
    let codecs = [[Compression::SNAPPY, Compression::SNAPPY, Compression::UNCOMPRESSED], zipped].concat();
    for seed in 0..1500 {
        let random = &mut Random::seed_from_u64(seed);
        let values = values(random);
        let is_optional = values.null_count() > 0 || random.random_bool(0.5);
        let properties = WriterProperties::builder()
            .set_writer_version(*[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0].choose(random).unwrap())
            .set_compression(*codecs.choose(random).unwrap())
            .set_encoding(Encoding::PLAIN)
            .set_dictionary_enabled(random.random_bool(0.8))
            .set_dictionary_page_size_limit(*[200, 1 << 20].choose(random).unwrap())
            .set_data_page_row_count_limit(*[5, 70, 1000].choose(random).unwrap())
            .set_write_batch_size(5);
        let file = write(&values, is_optional, properties.build());
        let (share, sure) = (*[0.0, 0.01, 0.3, 0.95].choose(random).unwrap(), random.random_range(0..values.len()));
        let is_kept: BooleanArray =
            (0..values.len()).map(|row| Some(row == sure || !random.random_bool(share))).collect();
        let kept: Ranges = is_kept.values().set_slices().map(|(start, end)| start..end).collect();

        let ours = filtered(&file, &read(&file).1, &kept).unwrap_or_else(|| panic!("seed {seed} was left to Arrow"));
        let expected = filter_array(&values, &is_kept).unwrap();
        let ((found, footer), (_, by_arrow)) = (read(&ours), read(&write(&expected, is_optional, Default::default())));
        assert_eq!(&found, &expected, "seed {seed}");
        check_page_index(&found, &footer);
        let [own, theirs] = [&footer, &by_arrow].map(|footer| footer.row_group(0).column(0).statistics().unwrap());
        assert_eq!(own.null_count_opt(), theirs.null_count_opt(), "seed {seed}");
        assert_eq!(own.min_bytes_opt(), theirs.min_bytes_opt(), "seed {seed}");
        match own.max_is_exact() {
            true => assert_eq!(own.max_bytes_opt(), theirs.max_bytes_opt(), "seed {seed}"),
            false => {
                let texts = cast(&expected, &DataType::Binary).unwrap_or_else(|_| Arc::new(BinaryArray::new_null(0)));
                let largest = arrow::compute::max_binary(arrow::array::AsArray::as_binary::<i32>(&texts));
                assert!(own.max_bytes_opt() >= largest, "seed {seed}");
            }
        }

        let chunk = footer.row_group(0).column(0);
        let first =
            SerializedPageReader::new(Arc::new(ours), chunk, found.len(), None).unwrap().next().unwrap().unwrap();
        let shown = (0..found.len()).filter(|row| found.is_valid(*row));
        let distinct: HashSet<_> =
            shown.map(|row| arrow::util::display::array_value_to_string(&found, row).unwrap()).collect();
        assert!(
            first.is_data_page() || first.num_values() as usize <= distinct.len(),
            "seed {seed} keeps a deleted value"
        );
    }
}

#[test]
fn nan_other_encodings_and_damage_are_left_to_arrow() {
    let floats: ArrayRef = Arc::new(Float64Array::from(vec![1.0, f64::NAN, 2.0]));
    let file = write(&floats, true, Default::default());
    assert!(filtered(&file, &read(&file).1, &[0..1, 2..3]).is_some());
    assert!(filtered(&file, &read(&file).1, &[0..1, 1..2]).is_none());
    let split = WriterProperties::builder().set_dictionary_enabled(false).set_encoding(Encoding::BYTE_STREAM_SPLIT);
    let file = write(&floats, true, split.build());
    assert!(filtered(&file, &read(&file).1, &[0..1, 2..3]).is_none());

    let texts: ArrayRef = Arc::new(StringArray::from(vec![Some("a"), None, Some("bc"), Some("a")]));
    let file = write(&texts, true, Default::default());
    let footer = read(&file).1;
    let (start, length) = footer.row_group(0).column(0).byte_range();
    let refused = (start..start + length).filter(|at| {
        let mut damaged = file.to_vec();
        damaged[*at as usize] ^= 0x55;
        filtered(&damaged.into(), &footer, &[0..1, 2..4]).is_none()
    });
    assert!(refused.count() > length as usize / 2);
}

#[test]
fn encoding_gives_the_rows_and_the_statistics_of_arrows_writer() {
    for seed in 0..600 {
        let random = &mut Random::seed_from_u64(seed);
        let mut values = values(random);
        if seed % 40 == 0 {
            // Several pages, and a dictionary that overflows in one of them.
            let many = Int64Array::from_iter_values((0..70_000).map(|row| row / 2 * (row / 25_000)));
            let many = cast(&many, values.data_type()).unwrap();
            values = arrow::compute::concat(&[&many, &values, &many]).unwrap();
        }
        let is_optional = values.null_count() > 0 || random.random_bool(0.5);
        let by_arrow = read(&write(&values, is_optional, Default::default())).1;
        let (column, data_type) = (by_arrow.row_group(0).column(0).column_descr_ptr(), values.data_type());
        let codec = *[Compression::SNAPPY, Compression::ZSTD(ZstdLevel::default())].choose(random).unwrap();
        let Some(mut encoder) = Encoder::new(column, data_type, codec, random.random_bool(0.7)) else {
            assert!(matches!(data_type, DataType::Decimal128(19.., _)), "seed {seed} was left to Arrow");
            continue;
        };
        let mut start = 0;
        while start < values.len() {
            let length = random.random_range(0..=values.len() - start);
            encoder.write(&values.slice(start, length)).unwrap();
            start += length;
        }
        let (found, footer) = read(&as_file(encoder.finish().unwrap(), &by_arrow));
        assert_eq!(&found, &values, "seed {seed}");
        check_page_index(&found, &footer);
        let [own, theirs] = [&footer, &by_arrow].map(|footer| footer.row_group(0).column(0));
        assert_eq!(
            own.unencoded_byte_array_data_bytes().unwrap_or(0),
            theirs.unencoded_byte_array_data_bytes().unwrap_or(0)
        );
        let [own, theirs] = [own, theirs].map(|chunk| chunk.statistics().unwrap());
        assert_eq!((own.null_count_opt(), own.min_bytes_opt()), (theirs.null_count_opt(), theirs.min_bytes_opt()));
        assert!(!own.max_is_exact() || own.max_bytes_opt() == theirs.max_bytes_opt(), "seed {seed}");
    }
}

#[test]
fn sifting_keeps_every_wanted_row_and_picking_gives_their_values() {
    let (mut sifted, mut passed_in_vain, mut unwanted) = (0, 0, 0);
    for seed in 0..1500 {
        let random = &mut Random::seed_from_u64(seed);
        let values = values(random);
        if !is_siftable(values.data_type()) {
            continue;
        }
        let properties = WriterProperties::builder()
            .set_writer_version(*[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0].choose(random).unwrap())
            .set_compression(*[Compression::SNAPPY, Compression::LZ4_RAW].choose(random).unwrap())
            .set_encoding(Encoding::PLAIN)
            .set_dictionary_enabled(random.random_bool(0.8))
            .set_dictionary_page_size_limit(*[200, 1 << 20].choose(random).unwrap())
            .set_data_page_row_count_limit(*[5, 70, 1000].choose(random).unwrap())
            .set_write_batch_size(5);
        let file = write(&values, values.null_count() > 0 || random.random_bool(0.5), properties.build());
        let mut some_rows =
            |share| (0..values.len()).map(|_| Some(random.random_bool(share))).collect::<BooleanArray>();
        let (wanted, in_question) = (filter_array(&values, &some_rows(0.05)).unwrap(), some_rows(0.8));
        let wanted = filter_array(&wanted, &arrow::compute::is_not_null(&wanted).unwrap()).unwrap();
        let rows: Ranges = in_question.values().set_slices().map(|(start, end)| start..end).collect();
        let (footer, sieve) = (read(&file).1, Sieve::new(&[&wanted]).unwrap());
        let pages =
            if random.random_bool(0.5) { footer.offset_index().unwrap()[0][0].page_locations() } else { &[][..] };
        let chunk = KeyChunk::new(footer.row_group(0).column(0), pages, values.data_type(), Some(&sieve)).unwrap();
        let Some((passed, found)) = chunk.sift(file.clone(), &rows) else {
            assert!(values.null_count() > 0 || rows.is_empty(), "seed {seed} was left to Arrow");
            continue;
        };

        let expected = arrow::compute::take(&values, &arrow::array::UInt32Array::from(passed.clone()), None).unwrap();
        assert_eq!([&found, &chunk.pick(file, &passed).unwrap()], [&expected; 2], "seed {seed}");
        let mut index = merge_core::KeyIndex::new([values.data_type().clone()], 0).unwrap();
        index.insert(&[wanted]).unwrap();
        let hits = index.find(std::slice::from_ref(&values)).unwrap().into_iter().map(|(row, _)| row as u32);
        let hits: Vec<u32> = hits.filter(|row| in_question.value(*row as usize)).collect();
        assert!(hits.iter().all(|row| passed.contains(row)), "seed {seed}");
        assert!(passed.is_sorted() && passed.iter().all(|row| in_question.value(*row as usize)), "seed {seed}");
        sifted += 1;
        (passed_in_vain, unwanted) = (passed_in_vain + passed.len() - hits.len(), unwanted + values.len() - hits.len());
    }
    assert!(sifted > 200 && passed_in_vain * 50 < unwanted, "{sifted}, {passed_in_vain} of {unwanted}");
}
