//! A watched file is known by what it holds.

use std::fs;

use super::Folder;

const WATCH: &str = "--until-idle --to t --mode append --batch-size 2";

impl Folder {
    fn watch(&self, input: &str) -> &Self {
        self.run(&format!("write {input} {WATCH}"));
        self
    }

    fn rename(&self, from: &str, to: &str) -> &Self {
        fs::create_dir_all(self.path(to).parent().unwrap()).unwrap();
        fs::rename(self.path(from), self.path(to)).unwrap();
        self
    }

    fn commits(&self) -> usize {
        fs::read_dir(self.path("t/_delta_log")).unwrap().count()
    }
}

#[test]
fn a_file_that_moves_is_taken_once_and_frees_its_name() {
    let folder = Folder::new();
    folder.drop_in("in/a.csv", "id\n1\n").drop_in("in/b.csv", "id\n2\n").watch("in");
    folder.rename("in/a.csv", "in/0/a.csv").rename("in/b.csv", "in/c.csv").drop_in("in/a.csv", "id\n3\n").watch("in");
    let commits = folder.rename("in", "archive").watch("archive").commits();
    assert_eq!(folder.watch("archive").commits(), commits);
    assert_eq!(folder.rows("t"), ["id", "1", "2", "3"]);
}

#[test]
fn two_files_with_the_same_bytes_are_both_taken() {
    let folder = Folder::new();
    folder.drop_in("in/monday.csv", "id\n1\n").drop_in("in/tuesday.csv", "id\n1\n").watch("in");
    fs::remove_dir_all(folder.path("in")).unwrap();
    folder.save("in/wednesday.csv", "id\n1\n").watch("in");
    assert_eq!(folder.rows("t"), ["id", "1", "1", "1"]);
}

#[test]
fn a_change_in_the_middle_of_a_large_file_is_noticed() {
    let folder = Folder::new();
    let text = |middle: &str| format!("v\n{0}\n{middle}\n{0}\n", "x".repeat(100_000));
    folder.drop_in("in/a.csv", &text("old")).watch("in").drop_in("in/a.csv", &text("new"));
    folder.fails(&format!("write in {WATCH}"), 1, &["a.csv has changed"]);
}

#[test]
fn a_file_that_was_begun_goes_on_after_a_move_and_no_other_does() {
    let folder = Folder::new();
    folder.drop_in("east/in/a.csv", "id\n1\n2\n3,x\n").fails(&format!("write east/in {WATCH}"), 1, &["line 4"]);
    folder.drop_in("west/in/a.csv", "id\n7\n8\n9\n").watch("west/in");
    folder.drop_in("east/in/a.csv", "id\n4\n5\n6\n").fails(
        &format!("write east/in {WATCH}"),
        1,
        &["does not start with"],
    );
    folder.drop_in("east/in/a.csv", "id\n1\n2\n3,x\n").rename("east/in", "north");
    folder.fails(&format!("write north {WATCH}"), 1, &["line 4"]);
    folder.drop_in("north/a.csv", "id\n1\n2\n3\n").watch("north");
    assert_eq!(folder.rows("t"), ["id", "1", "2", "3", "7", "8", "9"]);
}

#[test]
fn a_name_is_free_although_the_moved_file_comes_later() {
    let folder = Folder::new();
    folder.drop_in("in/a.csv", "id\n1\n").watch("in").rename("in/a.csv", "in/done/a.csv");
    folder.drop_in("in/a.csv", "id\n2\n").watch("in");
    assert_eq!(folder.rows("t"), ["id", "1", "2"]);
}

#[test]
fn one_of_two_twins_may_move() {
    let folder = Folder::new();
    folder.drop_in("in/mon/d.csv", "id\n1\n").watch("in").drop_in("in/tue/d.csv", "id\n1\n").watch("in");
    folder.rename("in/mon", "in/done/mon").watch("in");
    assert_eq!(folder.rows("t"), ["id", "1", "1"]);
}

#[test]
fn twins_in_two_watched_folders_are_both_taken() {
    let folder = Folder::new();
    folder.drop_in("east/a.csv", "id\n1\n").drop_in("west/a.csv", "id\n1\n").watch("east").watch("west").watch("east");
    assert_eq!(folder.rows("t"), ["id", "1", "1"]);
}

#[test]
fn a_wider_pattern_takes_only_the_other_files() {
    let folder = Folder::new();
    folder.drop_in("in/2024/a.csv", "id\n1\n").drop_in("in/2025/a.csv", "id\n2\n");
    folder.watch("in/2024/*.csv").watch("in/*/*.csv");
    assert_eq!(folder.rows("t"), ["id", "1", "2"]);
}

#[test]
fn a_file_that_may_be_a_copy_stops_the_stream_if_it_has_rows() {
    let folder = Folder::new();
    folder.drop_in("in/mon/a.csv", "id\n1\n").drop_in("in/mon/z.csv", "id\n").watch("in");
    fs::remove_dir_all(folder.path("in/mon")).unwrap();
    folder.drop_in("in/tue/z.csv", "id\n").watch("in").drop_in("in/tue/a.csv", "id\n1\n");
    folder.fails(&format!("write in {WATCH}"), 1, &["mon/a.csv", "remove it if it is a copy"]);
    folder.rename("in/tue/a.csv", "in/tue/b.csv").watch("in");
    assert_eq!(folder.rows("t"), ["id", "1", "1"]);
}
