//! The manual's recipes, read from its own text and run as written.

mod access;
mod clients;
mod image;
mod removal;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::LazyLock;

use hotsplit_tests::Server;

const OPERATIONS: &str = "docs/operations.md";

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn read(path: &str) -> String {
    std::fs::read_to_string(root().join(path)).unwrap()
}

/// A fenced block of the manual.
struct Block {
    heading: String,
    language: String,
    text: String,
}

/// The blocks of the section with this title, those of its subsections included.
fn blocks(page: &str, title: &str) -> Vec<Block> {
    let (page_text, mut found) = (read(page), Vec::new());
    let (mut lines, mut headings) = (page_text.lines().map(str::trim_start), Vec::new());
    while let Some(line) = lines.next() {
        if let Some(language) = line.strip_prefix("```") {
            let text =
                lines.by_ref().take_while(|line| *line != "```").flat_map(|line| [line, "\n"]).collect();
            if headings.contains(&title) {
                found.push(Block {
                    heading: headings[headings.len() - 1].into(),
                    language: language.into(),
                    text,
                });
            }
        } else if let Some((marks, heading)) = line.split_once(' ').filter(|_| line.starts_with('#')) {
            headings.truncate(marks.len() - 1);
            headings.push(heading);
        }
    }
    assert!(!found.is_empty(), "{page} has no code under `{title}`");
    found
}

/// Runs the manual's ACL set-up: each line on every node, before the next.
fn set_up_access(nodes: &[Server]) {
    let is_7_0 = nodes[0].redis_version() == (7, 0);
    for block in blocks(OPERATIONS, "Access") {
        if block.language == "text" && (is_7_0 || !block.heading.contains("7.0")) {
            for line in block.text.lines().filter(|line| !line.is_empty()) {
                nodes.iter().for_each(|node| node.ok(line));
            }
        }
    }
}

/// The URL of the manual's user for applications.
fn app_url(node: &Server, database: u8) -> String {
    format!("redis://app:password@127.0.0.1:{}/{database}", node.announced_port())
}

#[track_caller]
fn assert_nothing_was_denied(nodes: &[Server]) {
    nodes.iter().for_each(|node| assert_eq!(node.say("ACL LOG"), "[]"));
}

/// A process that ends with this value.
struct Process(Child);

impl Process {
    fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")))
    }

    fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// What a program prints. It must succeed, in time, and without a warning.
fn output_of(command: &mut Command) -> String {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["out", "errors"].map(|name| folder.path().join(name));
    let [out, errors] = paths.each_ref().map(|path| File::create(path).unwrap());
    let mut process = Process::start(command.stdout(out).stderr(errors));
    hotsplit_tests::eventually(&format!("{command:?} ends"), || process.has_ended());
    let [out, errors] = paths.map(|path| std::fs::read_to_string(path).unwrap());
    assert!(process.0.wait().unwrap().success() && errors.is_empty(), "{command:?}:\n{out}{errors}");
    out
}

/// Runs a Python or Node program of this repository, with the libraries that the examples pin.
fn program(path: &str) -> Command {
    static PYTHON: LazyLock<String> = LazyLock::new(|| {
        let output = Command::new(root().join("tests/languages/run")).arg("install").output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    });
    let python = PYTHON.as_str();
    let mut command = Command::new(if path.ends_with(".py") { python } else { "node" });
    command.arg(root().join(path)).env_remove("STANDALONE").env_remove("KEY_PREFIX");
    command
}
