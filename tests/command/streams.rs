//! Streams from a pipe and from a folder.

use std::fs::File;
use std::io::Write as _;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use super::Folder;

const FROM_PIPE: &str = "write - --format csv --stream --to t --mode append --batch-id feed";
const FROM_FOLDER: &str = "write in --until-idle --to t --mode append --batch-size 2";

impl Folder {
    fn start(&self, arguments: &str) -> Child {
        self.command(arguments).stderr(Stdio::inherit()).spawn().unwrap()
    }

    /// Saves a file as a server does whose clock is a minute behind.
    pub(super) fn drop_in(&self, name: &str, contents: &str) -> &Self {
        let file = File::options().write(true).open(self.save(name, contents).path(name)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
        self
    }

    fn wait_for_commit(&self, version: u64) {
        let deadline = Instant::now() + Duration::from_secs(120);
        while !self.path(&format!("t/_delta_log/{version:020}.json")).exists() {
            assert!(Instant::now() < deadline, "commit {version} never came");
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

#[cfg(unix)]
fn end_with(signal: &str, mut child: Child) -> String {
    let _still_open = child.stdin.take();
    assert!(Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap().success());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_restart_goes_on_from_the_stored_position() {
    let folder = Folder::new();
    assert!(folder.pipe(&format!("{FROM_PIPE} --batch-size 2"), b"id\n1\n2\n3\n").status.success());
    assert!(folder.path("t/_delta_log/00000000000000000001.json").exists());
    let again = folder.pipe(&format!("{FROM_PIPE} --batch-size 5"), b"id\n1\n2\n3\n4\n");
    assert!(String::from_utf8_lossy(&again.stdout).contains("3 rows passed over"));
    assert_eq!(folder.rows("t"), ["id", "1", "2", "3", "4"]);
}

#[test]
fn keys_that_shift_are_not_cut_apart_and_land_once_the_pipe_is_quiet() {
    let folder = Folder::new();
    folder.save("a.csv", "id,v\n1,a\n2,b\n3,c\n").run("write a.csv --to t --mode append");
    let flags = "--mode cdc --key id --op-column op --batch-size 2 --flush-interval 500ms";
    let mut child = folder.start(&format!("write - --format csv --stream --to t {flags}"));
    child.stdin.as_mut().unwrap().write_all(b"op,id,v\n-U,1,a\n+U,2,a\n-U,2,b\n+U,3,b\n-U,3,c\n+U,4,c\n").unwrap();
    folder.wait_for_commit(1);
    assert_eq!(folder.rows("t"), ["id,v", "2,a", "3,b", "4,c"]);
    drop(child.stdin.take());
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_quiet_pipe_is_committed_after_the_interval_even_inside_a_line() {
    let folder = Folder::new();
    let mut child = folder.start(&format!("{FROM_PIPE} --flush-interval 50ms"));
    child.stdin.as_mut().unwrap().write_all(b"id\n1\n2").unwrap();
    folder.wait_for_commit(0);
    assert_eq!(folder.rows("t"), ["id", "1"]);
    child.stdin.take().unwrap().write_all(b"2\n").unwrap();
    assert!(child.wait().unwrap().success());
    assert_eq!(folder.rows("t"), ["id", "1", "22"]);
}

#[cfg(unix)]
#[test]
fn a_signal_commits_what_is_buffered() {
    for signal in ["INT", "TERM"] {
        let folder = Folder::new();
        let mut child = folder.start(&format!("{FROM_PIPE} --batch-size 2 --flush-interval 1h"));
        child.stdin.as_mut().unwrap().write_all(b"id\n1\n2\n3\n").unwrap();
        folder.wait_for_commit(0);
        assert!(end_with(signal, child).contains("3 inserted"));
        assert_eq!(folder.rows("t"), ["id", "1", "2", "3"]);
    }
}

#[test]
fn each_file_of_a_folder_is_taken_once() {
    let folder = Folder::new();
    folder.drop_in("in/b.csv", "id\n1\n2\n3\n").drop_in("in/c.csv.tmp", "id\n9\n").run(FROM_FOLDER);
    assert!(folder.run(FROM_FOLDER).contains("0 rows received"));
    folder.save("in/a.jsonl", "{\"id\": 4}\n").run(FROM_FOLDER);
    assert_eq!(folder.rows("t"), ["id", "1", "2", "3", "4"]);
    folder.drop_in("in/b.csv", "id\n5\n").fails(FROM_FOLDER, 1, &["b.csv has changed", "new name"]);
}

#[test]
fn a_mended_file_goes_on_after_its_last_good_row() {
    let folder = Folder::new();
    folder.drop_in("in/a.csv", "id\n1\n2\n3\n4,x\n5\n").fails(FROM_FOLDER, 1, &["a.csv line 5"]);
    assert_eq!(folder.rows("t"), ["id", "1", "2", "3"]);
    folder.drop_in("in/a.csv", "id\n1\n2\n3\n4\n5\n").run(FROM_FOLDER);
    assert_eq!(folder.rows("t"), ["id", "1", "2", "3", "4", "5"]);
}

#[cfg(unix)]
#[test]
fn a_job_watches_its_folder_and_a_missing_member_is_unchanged() {
    let folder = Folder::new();
    folder.drop_in("in/1.jsonl", "{\"id\":1,\"v\":\"a\"}\n");
    folder.save(
        "job.toml",
        "to = 't'\nstream = true\nbatch_size = 10\n[[tables]]\ninput = 'in'\nmode = 'upsert'\nkey = 'id'\n",
    );
    let child = folder.start("run job.toml");
    folder.wait_for_commit(0);
    folder.save("in/2.jsonl", "{\"id\":1}\n{\"id\":2,\"v\":\"b\"}\n").wait_for_commit(1);
    end_with("TERM", child);
    assert_eq!(folder.rows("t"), ["id,v", "1,a", "2,b"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_that_is_open_for_writing_waits_with_those_after_it() {
    let folder = Folder::new();
    folder.drop_in("in/a.csv", "id\n1\n").drop_in("in/b.csv", "id\n2\n").drop_in("in/c.csv", "id\n4\n");
    let mut producer = File::options().append(true).open(folder.path("in/b.csv")).unwrap();
    let output = folder.pipe(FROM_FOLDER, b"");
    assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).contains("b.csv and the files after"));
    assert_eq!(folder.rows("t"), ["id", "1"]);
    producer.write_all(b"3\n").unwrap();
    drop(producer);
    folder.run(FROM_FOLDER);
    assert_eq!(folder.rows("t"), ["id", "1", "2", "3", "4"]);
}

#[test]
fn a_growing_file_waits_whatever_its_time_says() {
    let folder = Folder::new();
    let child = folder.drop_in("in/a.csv", "id\n1").start(FROM_FOLDER);
    for _ in 0..10 {
        std::thread::sleep(Duration::from_millis(100));
        let mut file = File::options().append(true).open(folder.path("in/a.csv")).unwrap();
        file.write_all(b"0").and_then(|()| file.set_modified(SystemTime::UNIX_EPOCH)).unwrap();
    }
    // It never gets a last line break, and is taken all the same.
    assert!(child.wait_with_output().unwrap().status.success());
    assert_eq!(folder.rows("t"), ["id", "10000000000"]);
}

#[test]
fn a_streamed_header_must_have_the_tracked_column_and_json_need_not() {
    let (folder, write) = (Folder::new(), "write - --stream --to t --mode type-2 --key id --track city --format");
    assert!(folder.pipe(&format!("{write} csv"), b"id,city,n\n1,Oslo,1\n").status.success());
    folder.fails_on(&format!("{write} csv"), b"id,n\n1,2\n", 1, &["`city`"]);
    folder.fails_on(&format!("{write} jsonl --schema evolve"), b"{\"id\":1,\"town\":\"Lima\"}\n", 1, &["`city`"]);
    assert!(folder.pipe(&format!("{write} jsonl"), b"{\"id\":1,\"n\":3}\n").status.success());
    assert!(folder.rows("t")[1].starts_with("1,Oslo,3,"));
}
