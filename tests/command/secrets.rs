//! What the command prints holds no password and no control code.

use crate::Folder;

fn printed(folder: &Folder, arguments: &str) -> String {
    let output = folder.pipe(arguments, b"");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn a_password_is_printed_from_no_argument() {
    let folder = Folder::new();
    folder.save("a.csv", "id\n1\n");
    for url in ["postgres://app:S3cret@127.0.0.1:1/shop", "jdbc:postgresql://127.0.0.1:1/shop?user=app;password=S3cret"]
    {
        let commands = [
            "write a.csv --to t --mode append --memory-limit URL",
            "write a.csv --to t --mode URL",
            "write a.csv --to t --mode append --table-def URL",
            "write a.csv --to t --mode upsert --key URL",
            "write a.csv --to lake --table URL --mode append --dry-run --json -v",
            "read URL",
            "run URL",
            "rejects URL",
        ];
        for command in commands {
            let text = printed(&folder, &command.replace("URL", url));
            assert!(!text.contains("S3cret") && text.contains("***"), "{command}: {text}");
        }
        // As an input, it is a source, whose errors need not show its URL.
        for source in ["", "--source t", "a.csv"] {
            let text = printed(&folder, &format!("write {url} {source} --to t --mode append --json -vvv"));
            assert!(text.contains("error") && !text.contains("S3cret"), "{source}: {text}");
        }
    }
}

#[test]
fn control_codes_are_shown_as_text() {
    let folder = Folder::new();
    folder.save("a.csv", "id\n1\n").run("write a.csv --to t --mode append");
    folder.save("e.csv", "id,n\x1b[2J\u{9b}\n1,\"\x1b]0;title\x07\r\"\n").run("write e.csv --to e --mode append");
    folder.save("f\x1b[2J.csv", "Title\n\nid,v\nx,1\n");
    let commands = [
        "write e.csv --to t --mode append",
        "write e.csv --to t --mode append --json",
        "write e.csv --to t --mode append --schema ignore",
        "write f*.csv --to t --mode append --schema ignore -v",
        "infer e.csv",
        "check e",
        "read --from e",
    ];
    for command in commands {
        let text = printed(&folder, command);
        assert!(!text.replace('\n', "").contains(char::is_control) && text.contains("[2J"), "{command}: {text:?}");
    }
    assert!(folder.run("read --from e --format csv").contains("\x1b]0;title\x07\r"), "a file gets the exact value");
}
