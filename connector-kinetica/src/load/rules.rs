//! The rules between a load's source and its options, which are checked before any request.

use std::collections::HashSet;

use merge_core::{Error, Result};
use serde_json::Value;

use super::options::LoadOption;
use super::spec::{Load, Options};

/// What a load asks of the server.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Endpoint {
    External,
    Files,
    Query,
}

impl Load {
    /// The endpoint, and the options to send it: none that has its default.
    pub(super) fn checked(&self) -> Result<(Endpoint, Options)> {
        let mut options = self.options.clone();
        let has_query = options.contains_key("remote_query");
        let is_elsewhere = has_query || options.contains_key("datalake_path");
        match [!self.paths.is_empty(), !self.uploads.is_empty(), is_elsewhere].iter().filter(|given| **given).count() {
            1 => {}
            0 => {
                return Err(Error::usage(
                    "the load has no source",
                    "give paths on the server, files to upload, or `remote_query`",
                ));
            }
            _ => {
                return Err(Error::usage(
                    "the load has more than one kind of source",
                    "give either paths, files to upload or a query",
                ));
            }
        }
        if self.paths.iter().any(|path| path.trim().is_empty()) {
            return Err(Error::usage("a path is empty, and would match every file", "name the files, or their folder"));
        }
        let (endpoint, letter, what) = match (self.is_external, has_query) {
            (true, _) => (Endpoint::External, 'e', "an external table"),
            (false, false) => (Endpoint::Files, 'f', "a load of files"),
            (false, true) => (Endpoint::Query, 'q', "a load of a query"),
        };
        if let Some(file_type) = self.file_type_by_names() {
            options.entry("file_type").or_insert_with(|| file_type.to_owned());
        }
        let is_text = options.get("file_type").is_none_or(|file_type| file_type == "delimited_text") && !is_elsewhere;
        for name in options.keys() {
            let scope = LoadOption::named(name)?.scope;
            if !scope.contains(letter) {
                return Err(Error::usage(format!("{what} has no option `{name}`"), "leave it out"));
            }
            if scope.contains('t') && !is_text {
                return Err(Error::usage(
                    format!("`{name}` is for delimited text, which this source is not"),
                    "leave it out, or correct `file_type`",
                ));
            }
        }
        if is_text && !options.contains_key("text_delimiter") {
            self.check_one_delimiter()?;
        }
        check_pairs(self, &options)?;
        check_columns(&options, is_text)?;
        check_formats(&options)?;
        options.retain(|name, value| match (*name, endpoint) {
            ("type_inference_mode", Endpoint::Files) => value != "accuracy",
            // Its default follows the first path's ending.
            ("text_delimiter", _) => true,
            _ => LoadOption::named(name).is_ok_and(|option| option.default != value),
        });
        Ok((endpoint, options))
    }

    /// The server splits all files as the first one's name suggests.
    fn check_one_delimiter(&self) -> Result<()> {
        let delimiter_of = |name: String| [".tsv", ".psv"].into_iter().find(|own| name.to_lowercase().ends_with(own));
        match self.names().map(delimiter_of).collect::<HashSet<_>>().len() {
            0 | 1 => Ok(()),
            _ => Err(Error::usage(
                "the files' endings stand for different delimiters",
                "load them apart, or give `text_delimiter`",
            )),
        }
    }

    fn names(&self) -> impl Iterator<Item = String> {
        self.paths.iter().cloned().chain(self.uploads.iter().map(|path| path.display().to_string()))
    }

    fn file_type_by_names(&self) -> Option<&'static str> {
        let mut types = self.names().map(|name| {
            let name = name.to_lowercase();
            match name.trim_end_matches(".gz").trim_end_matches(".bz2").rsplit_once('.')?.1 {
                "avro" => Some("avro"),
                "gdb" => Some("gdb"),
                "json" | "jsonl" | "ndjson" | "geojson" => Some("json"),
                "parquet" => Some("parquet"),
                "shp" | "shx" | "dbf" | "prj" | "cpg" => Some("shapefile"),
                _ => None,
            }
        });
        let first = types.next()?;
        first.filter(|_| types.all(|other| other == first))
    }
}

fn check_pairs(load: &Load, options: &Options) -> Result<()> {
    let has = |name: &str| options.contains_key(name);
    let exclusive =
        [["columns_to_load", "columns_to_skip"], ["remote_query_filter_column", "remote_query_partition_column"]];
    if let Some([one, other]) = exclusive.into_iter().find(|pair| pair.iter().all(|name| has(name))) {
        return Err(Error::usage(format!("`{one}` and `{other}` rule each other out"), "keep one of them"));
    }
    let needs = [
        ("avro_schema_no_inference", "avro_schema"),
        ("remote_query", "datasource_name"),
        ("remote_query_filter_column", "remote_query"),
        ("remote_query_increasing_column", "remote_query"),
        ("remote_query_partition_column", "remote_query"),
        ("text_search_min_column_length", "text_search_columns"),
    ];
    if let Some((one, other)) = needs.into_iter().find(|(one, other)| has(one) && !has(other)) {
        return Err(Error::usage(format!("`{one}` needs `{other}`"), "add that, or leave it out"));
    }
    if has("datasource_name") && !load.uploads.is_empty() {
        return Err(Error::usage("uploaded files are in no data source", "leave out `datasource_name`"));
    }
    if has("type_id") && load.table_def.is_some() {
        return Err(Error::usage("`type_id` and a table definition both give the columns", "keep one of them"));
    }
    let value =
        |name: &str| LoadOption::named(name).map(|option| options.get(name).map_or(option.default, String::as_str));
    let splits_header = value("text_has_header")? == "true" || has("text_header_property_delimiter");
    if splits_header && value("text_delimiter")? == value("text_header_property_delimiter")? {
        return Err(Error::usage(
            format!("`text_delimiter` and `text_header_property_delimiter` are both {:?}", value("text_delimiter")?),
            "give `text_header_property_delimiter` a character that the header does not hold",
        ));
    }
    let is_pair = |pair: &str| {
        pair.split_once(':').is_some_and(|(partition, offset)| {
            [partition, offset].iter().all(|number| number.trim().parse::<u64>().is_ok())
        })
    };
    if options.get("start_offsets").is_some_and(|pairs| !pairs.split(',').all(is_pair)) {
        return Err(Error::usage("`start_offsets` is no list of partition:offset pairs", "write it as 0:100,1:250"));
    }
    Ok(())
}

fn check_columns(options: &Options, is_text: bool) -> Result<()> {
    let is = |name: &str, value: &str| options.get(name).is_some_and(|own| own == value);
    for (name, takes_numbers) in [("columns_to_load", is_text || is("file_type", "avro")), ("columns_to_skip", is_text)]
    {
        let Some(list) = options.get(name) else { continue };
        let entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        // One entry that is no number makes them all names.
        let numbers: Option<Vec<u64>> =
            entries.flat_map(|entry| entry.split("..")).map(|number| number.parse().ok()).collect();
        match numbers {
            Some(numbers) if numbers.contains(&0) => {
                return Err(Error::usage(format!("`{name}` has a column 0"), "count columns from 1"));
            }
            Some(_) if !takes_numbers => {
                return Err(Error::usage(
                    format!("`{name}` cannot take numbers for this file type"),
                    "give the columns' names",
                ));
            }
            None if is("text_has_header", "false") && !options.contains_key("name_columns_from_file") => {
                return Err(Error::usage(
                    format!("`{name}` has names, but the files have no header"),
                    "give numbers, or add `name_columns_from_file`",
                ));
            }
            _ => {}
        }
    }
    Ok(())
}

fn check_formats(options: &Options) -> Result<()> {
    let parsed = |name: &str| {
        options.get(name).and_then(|json| serde_json::from_str::<serde_json::Map<String, Value>>(json).ok())
    };
    let of_columns = parsed("column_formats").into_iter().flatten().map(|(_, formats)| formats);
    for formats in of_columns.chain(parsed("default_column_formats").map(Value::from)) {
        let wrong = |why: String| {
            Error::usage(why, r#"write formats as {"date": "%Y.%m.%d", "time": "%H:%M:%S"}; a datetime needs all six"#)
        };
        for (kind, format) in formats.as_object().ok_or_else(|| wrong(format!("{formats} is no map of formats")))? {
            let has = |letter: char| format.as_str().is_some_and(|format| format.contains(&format!("%{letter}")));
            let (is_date, is_time) = ("Ymd".chars().all(has), has('H') && has('M') && has('S') != has('s'));
            if !matches!(
                (kind.as_str(), is_date, is_time),
                ("date", true, _) | ("time", _, true) | ("datetime", true, true)
            ) {
                return Err(wrong(format!("{format} is no format for `{kind}`")));
            }
        }
    }
    Ok(())
}
