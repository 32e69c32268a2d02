//! An input that is not whole changes nothing.

use std::fs::{self, File};

use crate::Folder;

const OVERWRITE: &str = "--to t --mode overwrite";

fn with_table() -> Folder {
    let folder = Folder::new();
    folder.save("first.csv", "id,n\n1,10\n").run("write first.csv --to t --mode append");
    folder
}

fn assert_untouched(folder: &Folder) {
    assert_eq!(folder.rows("t"), ["id,n", "1,10"]);
}

#[test]
fn a_pipe_that_ends_inside_a_line_is_refused_even_if_bad_rows_are_skipped() {
    let folder = with_table();
    for rule in ["abort", "skip"] {
        let write = format!("write - {OVERWRITE} --on-error {rule} --format");
        folder.fails_on(&format!("{write} csv"), b"id,n\n2,20\n3,3", 1, &["ends inside a line"]);
        for end in ["3", "3.", "-", "3e", "tr", "\"a"] {
            let input = format!("{{\"id\":2}}\n{{\"id\":{end}");
            folder.fails_on(&format!("{write} jsonl"), input.as_bytes(), 1, &["line 2", "cut off"]);
        }
    }
    assert_untouched(&folder);
    assert!(folder.pipe(&format!("write - {OVERWRITE} --format jsonl"), b"{\"id\":2,\"n\":20}").status.success());
    assert_eq!(folder.rows("t"), ["id,n", "2,20"]);
}

#[test]
fn an_empty_packed_file_is_refused() {
    let folder = with_table();
    folder.save("in/a.jsonl", "{\"id\":2}\n").save("in/b.jsonl.gz", "");
    folder.fails(&format!("write in {OVERWRITE}"), 1, &["b.jsonl.gz", "empty"]);
    assert_untouched(&folder);
}

#[test]
fn a_stream_leaves_its_unfinished_line_for_the_replay() {
    let (folder, write) = (Folder::new(), "write - --format csv --stream --batch-id feed --to t --mode append");
    folder.fails_on(write, b"id,n\n1,1000\n2,12", 1, &["ends inside a line"]);
    assert!(folder.pipe(write, b"id,n\n1,1000\n2,1234\n").status.success());
    assert_eq!(folder.rows("t"), ["id,n", "1,1000", "2,1234"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_needs_no_last_line_break_once_it_is_closed() {
    let folder = with_table();
    let producer = File::options().append(true).open(folder.save("a.csv", "id,n\n2,2").path("a.csv")).unwrap();
    folder.fails(&format!("write a.csv {OVERWRITE}"), 1, &["another process is writing it"]);
    drop(producer);
    folder.run(&format!("write a.csv {OVERWRITE}"));
    let mut redirected = folder.command("write - --format csv --to t --mode append");
    assert!(redirected.stdin(File::open(folder.path("a.csv")).unwrap()).output().unwrap().status.success());
    assert_eq!(folder.rows("t"), ["id,n", "2,2", "2,2"]);
}

/// The command lists the file, and then waits for the pipe that is named after it.
#[cfg(unix)]
#[test]
fn a_file_that_changes_during_the_write_is_refused() {
    use std::io::Write as _;
    let folder = with_table();
    assert!(std::process::Command::new("mkfifo").arg(folder.path("pipe.csv")).status().unwrap().success());
    let child = folder.save("a.csv", "id,n\n2,20\n").command(&format!("write a.csv pipe.csv {OVERWRITE}")).spawn();
    let mut pipe = File::options().write(true).open(folder.path("pipe.csv")).unwrap();
    folder.save("a.csv", "id,n\n3,300\n");
    pipe.write_all(b"id,n\n4,40\n").unwrap();
    drop(pipe);
    let output = child.unwrap().wait_with_output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("a.csv: it changed while it was read"));
    assert_untouched(&folder);
}

#[test]
fn an_unfinished_export_is_refused_however_it_is_named() {
    let folder = with_table();
    folder.save("out/day=1/part-0.csv", "id,n\n2,20\n").save("out/_temporary/0/part-1.csv", "id,n\n3,30\n");
    for input in ["out", "out/day=1", "out/*/*.csv", "o*/day=1/*.csv", "out/day=1/part-0.csv"] {
        folder.fails(&format!("write {input} {OVERWRITE}"), 1, &["has not finished", "_temporary"]);
    }
    fs::remove_dir_all(folder.path("out/_temporary")).unwrap();
    folder.save("out/day=1/part-1.csv.part", "id,n\n3,3\n");
    folder.fails(&format!("write out --format csv {OVERWRITE}"), 1, &["part-1.csv.part", "still being written"]);
    assert_untouched(&folder);
    folder.run(&format!("write out/day=1/*.csv {OVERWRITE}"));
}

#[test]
fn every_arrow_stream_of_a_pipe_is_read_and_joined_files_are_refused() {
    let folder = with_table();
    folder.save("u.csv", "n,id\n20,2\n").run("write u.csv --to u --mode append");
    folder.save("v.csv", "id,other\n3,30\n").run("write v.csv --to v --mode append");
    let joined = |tables: [&str; 2], format: &str| {
        tables.map(|table| folder.bytes(&format!("read --from {table} --format {format}"))).concat()
    };
    let streams = joined(["t", "u"], "arrow");
    for (table, how) in [("once", ""), ("streamed", " --stream")] {
        assert!(
            folder.pipe(&format!("write - --format arrow --to {table} --mode append{how}"), &streams).status.success()
        );
        assert_eq!(folder.rows(table), ["id,n", "1,10", "2,20"]);
    }
    let unended = &streams[..streams.len() - 8];
    folder.fails_on("write - --format arrow --stream --to cut --mode append", unended, 1, &["end-of-stream"]);
    folder.fails_on(
        &format!("write - --format arrow {OVERWRITE}"),
        &joined(["t", "v"], "arrow"),
        1,
        &["other columns"],
    );
    folder.fails_on(&format!("write - --format parquet {OVERWRITE}"), &joined(["t", "t"], "parquet"), 1, &["joined"]);
    assert_untouched(&folder);
}

#[cfg(unix)]
#[test]
fn no_copy_of_a_pipe_outlives_a_signal() {
    use std::io::Write as _;
    for (signal, code) in [("KILL", None), ("TERM", Some(143))] {
        let folder = with_table();
        fs::create_dir(folder.path("tmp")).unwrap();
        let mut command = folder.command(&format!("write - --format csv {OVERWRITE}"));
        let mut child = command.env("TMPDIR", folder.path("tmp")).spawn().unwrap();
        // It is more than a pipe holds, so the copy has begun.
        let mut pipe = child.stdin.take().unwrap();
        pipe.write_all(format!("id,n\n{}", "2,20\n".repeat(100_000)).as_bytes()).unwrap();
        let kill = format!("kill -{signal} {}", child.id());
        assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        assert_eq!(child.wait().unwrap().code(), code);
        assert_eq!(fs::read_dir(folder.path("tmp")).unwrap().count(), 0);
        assert_untouched(&folder);
    }
}
