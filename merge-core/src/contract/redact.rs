//! Keeps passwords and tokens out of messages, reports and traces.
//!
//! [`redact`] finds a secret by where it stands, and every error passes through it. A server may also repeat a
//! secret on its own, so connectors pass its words through [`redact_reply`].

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

const MASK: &str = "***";

/// How the name of a parameter ends whose value is a secret.
const SECRET_NAME: &str = r"(?i-u:password\d?|passwd|pwd|passphrase|secret|token|signature|credentials?|authorization|\b(?:pass|pw|sig)|(?:access|account|api|master|private|secret|sas)[-_ ]?key(?:_raw|_base64)?)";

/// Each pattern has what comes `before` a secret, the `secret`, and perhaps what comes `after` it. Where a secret's
/// end is in doubt, it is taken to be the later one.
static PLACES: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let quoted = r#"\{(?:[^}]|\}\})*\}|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*""#;
    compile(&[
        // scheme://user:PASSWORD@host, where both may hold an `@`. Digits alone are a port.
        r"(?<before>://[^\s:/]*:)(?<secret>\S*|[0-9]*[^0-9\s/;,:?][^@\n]*@?\S*?)(?<after>@)",
        // user:PASSWORD@host with no scheme or a mangled one, and Oracle's thin:user/PASSWORD@host.
        r#"(?<before>(?:^|[\s`'"=(])[^\s`'":=]+:)(?<secret>(?:[^\s`'"/]|/[^\s`'"/])[^\s`'"]*)(?<after>@)"#,
        // ;Pwd=PASSWORD in an ODBC string, where spaces need no quotes.
        &format!(
            r"(?<before>(?:;|odbc:)\s*[a-zA-Z0-9_.-]*?{SECRET_NAME}\s*=\s*)(?<secret>{quoted}|[^;`\n]+?)(?<after>;|`|: |$)"
        ),
        // password=PASSWORD in a URL's query, a libpq string or an option.
        &format!(
            r"(?<before>{SECRET_NAME}\s*(?:=|%3[dD])\s*)(?<secret>{quoted}|\S+?)(?<after>[`'\x22)]?[:;,]?(?:\s|$))"
        ),
    ])
});

/// The query of a signed URL, and an error document, which may quote the request that it answers.
static IN_REPLIES: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    compile(&[
        r"(?<kept>://[^\s?]*)\?\S*",
        r"(?s)(?:<\?xml|<Error>).*?<Code>(?<kept>[^<]*).*",
        r"(?s)(?:<\?xml|<Error>).*",
    ])
});

/// A secret's name and `=` where no parameter of a URL starts.
static STRAY_PARAMETER: LazyLock<Vec<Regex>> =
    LazyLock::new(|| compile(&[&format!(r"(?:[;,\s]|%20|%3[bB]|^[^?]*&|\?.*\?)[a-zA-Z0-9_.-]*?{SECRET_NAME}=")]));

#[expect(clippy::expect_used, reason = "the patterns are constants, and the tests compile them")]
fn compile(patterns: &[&str]) -> Vec<Regex> {
    patterns.iter().map(|pattern| Regex::new(pattern).expect("a valid pattern")).collect()
}

/// The text with `***` for each password or token in a URL, a connection string or a `name=value` pair.
///
/// ```
/// assert_eq!(merge_core::kit::redact("cannot read postgres://app:hunter2@db/shop"), "cannot read postgres://app:***@db/shop");
/// assert_eq!(merge_core::kit::redact("Server=db;Pwd={a;b};Uid=app"), "Server=db;Pwd=***;Uid=app");
/// ```
pub fn redact(text: &str) -> Cow<'_, str> {
    if !text.contains(['@', '=', '%']) {
        return text.into();
    }
    // Every pattern sees the whole text, since one may take the name that another goes by for part of a secret.
    let mut ends_by_start = BTreeMap::new();
    for secret in PLACES.iter().flat_map(|place| place.captures_iter(text)).filter_map(|found| found.name("secret")) {
        // A remedy has such placeholders.
        if !["TOKEN", "PASSWORD"].contains(&secret.as_str()) && !secret.as_str().starts_with(MASK) {
            ends_by_start.entry(secret.start()).or_insert(secret.end());
        }
    }
    let (mut masked, mut done) = (String::new(), 0);
    for (start, end) in ends_by_start {
        if start > done {
            masked.extend([&text[done..start], MASK]);
        }
        done = done.max(end);
    }
    (masked + &text[done..]).into()
}

/// What a server or a driver said, without the `secrets` that it was sent, the queries of its URLs, or more of an
/// error in XML than its code.
pub fn redact_reply<'a>(reply: &str, secrets: impl IntoIterator<Item = &'a str>) -> String {
    let known = secrets.into_iter().filter(|secret| !secret.is_empty());
    let reply = known.fold(reply.to_owned(), |reply, secret| reply.replace(secret, MASK));
    let reply = IN_REPLIES.iter().fold(reply, |reply, place| place.replace_all(&reply, "$kept").into_owned());
    redact(reply.trim()).into_owned()
}

/// Whether a URL has a password, or part of one, where it would be sent and logged as a name. That happens if a
/// `#`, `?` or `/` in it is not percent-encoded, or if `;` stands for `&`. Such a URL must be refused.
///
/// ```
/// assert!(merge_core::kit::has_stray_password("postgres://app:12?tail@db/shop"));
/// assert!(merge_core::kit::has_stray_password("postgres://db/shop?user=app;password=hunter2"));
/// assert!(!merge_core::kit::has_stray_password("postgres://app:12%3Ftail@db/shop?user=app@example.com"));
/// ```
pub fn has_stray_password(url: &str) -> bool {
    let server = url.split_once("//").map_or(url, |(_, server)| server);
    let rest = server.trim_start_matches(|character| !"/?".contains(character));
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let names = query.split('&').filter_map(|pair| pair.split('=').next());
    let after_login = &server[server[..server.len() - rest.len()].rfind('@').unwrap_or(0)..];
    url.contains('#')
        || names.chain([path]).any(|part| part.contains('@'))
        || STRAY_PARAMETER.iter().any(|pattern| pattern.is_match(after_login))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    #[test]
    fn a_password_is_masked_wherever_it_stands() {
        let texts = [
            "postgres://app:S3cret@db/shop",
            "redis://:S3cret@db",
            "postgres://app:a@b/S3cret?c#d@db/shop",
            "postgres://app:12/S3cret@db/shop",
            "snowflake://app@example.com:S3cret@account/shop",
            "postgres://app:S3cretpwd=@db/shop",
            "jdbc:postgresql://db:5432/shop?user=app&password=P@S3cret",
            "jdbc:sqlserver://db;user=sa;password=P@S3cret",
            "odbc:Server=db;Pwd=P@S3cret",
            "odbc:Pwd=my S3cret;Server=db",
            "postgres://app:my S3cret@db/shop",
            "postgres://app:my S3cret@S3cret@db/shop",
            "jobs/postgres:/app:S3cret@db/shop",
            "my_user:S3cret@db/shop",
            "jdbc:oracle:thin:app/S3cret@db",
            "jdbc:postgresql://db/shop?user=app&password=S3cret",
            "jdbc:postgresql://db/shop?password=a&S3cret&user=app",
            "jdbc:postgresql://db/shop?user=app;PASSWORD=S3cret",
            "jdbc:postgresql://db/shop?options=sslpassword%3DS3cret",
            "jdbc:sqlserver://db;password={a;S3cret}}S3cret};user=app",
            "Driver={My Driver};Uid=app;Pwd=my S3cret;Server=db",
            "Driver={My Driver};Pwd=my S3cret",
            "host=db password = 'my S3cret' dbname=shop",
            "host=db password=S3cret dbname=shop",
            "sc://spark/;x-api-key=S3cret",
            "az://c/x.csv?sv=1&sig=S3cret",
            "s3://b/x.csv?X-Amz-Signature=S3cret",
            "AccountName=a;AccountKey=S3cret==;",
            "aws_secret_access_key=S3cret",
        ];
        for text in texts {
            for message in [text.to_owned(), format!("cannot read {text}: no such file"), format!("unknown `{text}`")] {
                let masked = redact(&message);
                assert!(!masked.contains("S3cret") && masked.contains(MASK), "{masked}");
                assert!(masked.ends_with("no such file") || !message.ends_with("file"), "{masked}");
                assert_eq!(redact(&masked), masked);
                assert!(!format!("{:?}", Error::usage(&message, &message).in_table(text)).contains("S3cret"), "{text}");
            }
        }
    }

    #[test]
    fn ordinary_text_stays_as_it_is() {
        let texts = [
            "abfss://container@account.dfs.core.windows.net/day=1/key=2/a.csv",
            "http://127.0.0.1:9191/ is not available: ask admin@example.com",
            r#"the value "{\"email\":\"a@example.com\"}" is no number"#,
            "line 7: the key id = \"a@example.com\" is in the batch twice",
            "give -o password_file=PATH, or sc://HOST:PORT/;token=TOKEN",
            "compass=north",
        ];
        assert_eq!(texts.map(redact), texts);
    }

    #[test]
    fn a_reply_loses_what_was_sent_and_its_signatures() {
        let reply = "GET https://a/b?x=secret failed: <?xml?><Error><Code>Denied</Code><Signature>secret</Signature>";
        assert_eq!(redact_reply(reply, []), "GET https://a/b failed: Denied");
        assert_eq!(redact_reply("no login for hunter2", ["", "hunter2"]), "no login for ***");
    }

    #[test]
    fn only_a_password_outside_its_own_parameter_is_stray() {
        let stray = ["//db/shop;password=x", "//db/shop&password=x", "//db;pwd=x", "//db/s?user=a?password=x"];
        assert_eq!(stray.map(has_stray_password), [true; 4]);
        let in_place = ["//db/shop?user=a&password=x;y", "//db?password=x", "//app:a;pwd=b@db/shop"];
        assert_eq!(in_place.map(has_stray_password), [false; 3]);
    }
}
