//! The registered connector gets the whole command.

use std::process::Command;

#[test]
fn the_command_writes_and_reads_through_the_connector() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("feed.csv"), "op,id,v\ni,1,a\nu,1,b\n").unwrap();
    let run = |arguments: &str| {
        let output = Command::new(env!("CARGO_BIN_EXE_file-connector"))
            .args(arguments.split(' '))
            .current_dir(&folder)
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert!(run("write feed.csv --to arrow:db --table t --mode cdc --key id --op-column op").contains("1 inserted"));
    assert_eq!(run("read --from arrow:db --table t --format csv"), "id,v\n1,b\n");
    assert!(run("read --from arow:db").contains("\"arrow\""));
}
