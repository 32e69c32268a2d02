//! The texts of lists that are not plain JSON: PostgreSQL's `{a,"b c",NULL}`, and JSON whose items are JSON for text.

use arrow::array::StringArray;
use arrow::datatypes::DataType;
use serde_json::value::RawValue;

/// The texts as JSON arrays of scalars, if any needs respelling for a list of this `item` type.
pub(in crate::cast) fn as_json_lists(texts: &StringArray, item: &DataType) -> Option<StringArray> {
    let respell = |text: &str| match text.trim().split_at_checked(1)? {
        ("{", rest) if !item.is_nested() => serde_json::to_string(&literal_items(rest.strip_suffix('}')?)?).ok(),
        ("[", rest) if item == &DataType::Utf8 && rest.contains(['{', '[']) => {
            let quoted = |item: &RawValue| match item.get().starts_with(['{', '[']) {
                true => serde_json::Value::from(item.get()).to_string(),
                false => item.get().to_owned(),
            };
            let items: Vec<String> =
                serde_json::from_str::<Vec<&RawValue>>(text).ok()?.into_iter().map(quoted).collect();
            Some(format!("[{}]", items.join(",")))
        }
        _ => None,
    };
    texts.iter().flatten().find_map(respell)?;
    Some(texts.iter().map(|text| text.map(|text| respell(text).unwrap_or_else(|| text.to_owned()))).collect())
}

/// The items between the braces of an array of one dimension.
fn literal_items(text: &str) -> Option<Vec<Option<String>>> {
    let (mut items, mut rest) = (Vec::new(), text.trim_ascii());
    while !rest.is_empty() {
        let (item, after) = match rest.strip_prefix('"') {
            Some(quoted) => quoted_item(quoted).map(|(item, after)| (Some(item), after))?,
            None => {
                let (item, after) = rest.split_at(rest.find(',').unwrap_or(rest.len()));
                let item =
                    Some(item.trim_ascii()).filter(|item| !item.is_empty() && !item.contains(['"', '\\', '{', '}']))?;
                ((!item.eq_ignore_ascii_case("null")).then(|| item.to_owned()), after)
            }
        };
        items.push(item);
        rest = match after.trim_ascii() {
            "" => "",
            more => more.strip_prefix(',').map(str::trim_ascii).filter(|next| !next.is_empty())?,
        };
    }
    Some(items)
}

/// The item that ends at the first quote without a backslash, and the text after that.
fn quoted_item(text: &str) -> Option<(String, &str)> {
    let (mut item, mut characters) = (String::new(), text.chars());
    loop {
        match characters.next()? {
            '"' => return Some((item, characters.as_str())),
            '\\' => item.push(characters.next()?),
            plain => item.push(plain),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_array_literal_keeps_its_items() {
        let items = literal_items(r#"a b, "c,\"\\" ,NULL,"NULL","""#).unwrap();
        assert_eq!(
            items,
            [Some("a b"), Some(r#"c,"\"#), None, Some("NULL"), Some("")].map(|item| item.map(String::from))
        );
        for text in [r#""a":1"#, "{1},{2}", "a,", ",a", r#""a"#] {
            assert_eq!(literal_items(text), None, "{text}");
        }
    }
}
