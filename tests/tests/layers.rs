//! Checks the rules of `docs/architecture.md` about which source file may use what.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// Each crate's modules, lowest first. A module may import only from those before it.
const LAYERS: [(&str, &str); 3] = [
    ("core", "error repeatable placement topology manifest wire merge gate split kinds transport loading"),
    ("client", "api facade kinds blocking"),
    ("module", "ports monitor stored state relay engine commands kinds host simulation"),
];

/// Global state, the real clock, chance and I/O. In the module, only `host` may use them.
const HOSTS_OWN: &str = "static thread_local unsafe redis_module redis::Client std::net std::fs std::thread std::env \
                         std::process SystemTime std::time::Instant tokio::net tokio::spawn rand println eprintln transport";

struct Source {
    krate: &'static str,
    /// Such as `["engine", "rounds"]`. Empty for `lib.rs`.
    module: Vec<String>,
    /// Without comments, the contents of strings, and unit tests.
    code: String,
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn sources() -> Vec<Source> {
    let mut sources = Vec::new();
    for (krate, _) in LAYERS {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(krate).join("src");
        for file in files(&root).iter().filter(|file| file.extension().is_some_and(|end| end == "rs")) {
            let path = file.strip_prefix(&root).unwrap().with_extension("");
            let module = path.iter().map(|part| part.to_str().unwrap().to_owned());
            let text = fs::read_to_string(file).unwrap();
            let lines = text.split("#[cfg(test)]\nmod tests").next().unwrap().lines();
            let lines = lines.filter(|line| !line.trim_start().starts_with("//"));
            sources.push(Source {
                krate,
                module: module.filter(|part| part != "mod" && part != "lib").collect(),
                code: lines.map(|line| line.split('"').step_by(2).collect::<String>() + "\n").collect(),
            });
        }
    }
    sources
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// Splits `a, b::{c, d}} ...` into `a` and `b::{c, d}`.
fn members(list: &str) -> Vec<&str> {
    let (mut members, mut depth, mut start) = (Vec::new(), 0, 0);
    for (at, letter) in list.char_indices() {
        if depth == 0 && matches!(letter, ',' | '}') {
            members.push(list[start..at].trim_start());
            start = at + 1;
        }
        depth += i32::from(letter == '{') - i32::from(letter == '}');
        if depth < 0 {
            break;
        }
    }
    members
}

/// The paths that `text` starts with, as from the crate's root. `base` is what came before it.
fn paths(mut base: Vec<String>, text: &str) -> Vec<Vec<String>> {
    if let Some(list) = text.strip_prefix('{') {
        return members(list).into_iter().flat_map(|member| paths(base.clone(), member)).collect();
    }
    let (word, rest) = text.split_at(text.find(|letter| !is_in_word(letter)).unwrap_or(text.len()));
    match word {
        "crate" => base.clear(),
        "super" => drop(base.pop()),
        "self" | "" => {}
        _ => base.push(word.into()),
    }
    rest.strip_prefix("::").map_or(vec![base.clone()], |rest| paths(base, rest))
}

impl Source {
    fn name(&self) -> String {
        format!("{}::{}", self.krate, self.module.join("::"))
    }

    fn imports(&self) -> Vec<Vec<String>> {
        self.paths(&["crate::", "super::"])
    }

    fn paths(&self, starts: &[&str]) -> Vec<Vec<String>> {
        let starts = starts.iter().flat_map(|start| self.code.match_indices(start));
        let starts = starts.filter(|(at, _)| !self.code[..*at].ends_with("::"));
        starts.flat_map(|(at, _)| paths(self.module.clone(), &self.code[at..])).collect()
    }

    fn has(&self, word: &str) -> bool {
        self.code.match_indices(word).any(|(at, _)| {
            !self.code[..at].ends_with(|letter| is_in_word(letter) || letter == '\'')
                && !self.code[at + word.len()..].starts_with(is_in_word)
        })
    }
}

#[track_caller]
fn assert_none(faults: impl IntoIterator<Item = String>) {
    let faults = Vec::from_iter(BTreeSet::from_iter(faults));
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

#[test]
fn a_module_imports_only_from_lower_layers() {
    let mut faults = Vec::new();
    for source in sources().iter().filter(|source| !source.module.is_empty()) {
        let layers = LAYERS.iter().find(|(krate, _)| *krate == source.krate).unwrap().1;
        let height = |module: &str| layers.split(' ').position(|layer| layer == module);
        let own = height(&source.module[0]).unwrap_or_else(|| panic!("{} is in no layer", source.name()));
        let upward = source
            .imports()
            .into_iter()
            .filter(|path| path.first().is_some_and(|top| height(top) > Some(own)));
        faults.extend(upward.map(|path| format!("{} imports {}", source.name(), path.join("::"))));
    }
    assert_none(faults);
}

#[test]
fn the_modules_of_a_folder_form_no_cycle() {
    let (sources, mut edges, mut origins) = (sources(), BTreeSet::new(), BTreeMap::new());
    for source in &sources {
        for origin in source.paths(&["self::"]) {
            let export = [&source.module, &origin[origin.len() - 1..]].concat();
            origins.insert((source.krate, export), origin);
        }
    }
    // The simulation is test code, whose stand-in servers and network call each other as real ones do.
    for source in sources.iter().filter(|source| !source.name().starts_with("module::simulation")) {
        for import in source.imports() {
            let import = origins.get(&(source.krate, import.clone())).unwrap_or(&import);
            let shared = source.module.iter().zip(import).take_while(|(own, other)| own == other).count();
            let name =
                |path: &[String]| Some(format!("{}::{}", source.krate, path.get(..=shared)?.join("::")));
            edges.extend(name(&source.module).zip(name(import)));
        }
    }
    // An edge is in no cycle if nothing leads to its start, or on from its end.
    loop {
        let (starts, ends): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        let before = edges.len();
        edges.retain(|(start, end)| ends.contains(start) && starts.contains(end));
        if edges.len() == before {
            break;
        }
    }
    assert_none(edges.iter().map(|(start, end)| format!("{start} imports {end}")));
}

#[test]
fn only_the_host_has_global_state_and_does_io() {
    let is_outside = |source: &Source| {
        source.krate == "module"
            && source.module.first().is_some_and(|top| top != "host" && top != "simulation")
    };
    assert_none(sources().into_iter().filter(is_outside).flat_map(|source| {
        let used = HOSTS_OWN.split_whitespace().filter(|word| source.has(word));
        used.map(|word| format!("{} uses {word}", source.name())).collect::<Vec<_>>()
    }));
}

#[test]
fn only_the_list_of_kinds_names_a_kinds_folder() {
    let mut faults = Vec::new();
    for source in sources().iter().filter(|source| source.krate != "client") {
        if source.module.first().is_some_and(|top| top != "kinds" && top != "simulation") {
            let named =
                ["board::", "counter::", "stock::"].into_iter().filter(|kind| source.code.contains(kind));
            faults.extend(named.map(|kind| format!("{} names {kind}", source.name())));
        }
    }
    assert_none(faults);
}

#[test]
fn the_client_hides_nothing_that_it_exports() {
    let hides = |source: &Source| source.krate == "client" && source.code.contains("doc(hidden)");
    assert_none(sources().into_iter().filter(hides).map(|source| source.name()));
}

#[test]
fn a_types_name_has_one_meaning() {
    let mut homes = BTreeMap::<String, BTreeSet<String>>::new();
    for source in sources().iter().filter(|source| !source.name().starts_with("module::simulation")) {
        let words: Vec<_> = source.code.split(|letter| !is_in_word(letter)).collect();
        for pair in words.windows(2).filter(|pair| matches!(pair[0], "struct" | "enum" | "trait")) {
            homes.entry(pair[1].into()).or_default().insert(source.name());
        }
    }
    // The blocking client's types are named as the async ones are.
    homes.values_mut().for_each(|homes| homes.retain(|home| !home.ends_with("blocking")));
    homes.retain(|name, homes| !name.is_empty() && homes.len() > 1);
    assert_none(homes.iter().map(|(name, homes)| format!("{name} is defined in {homes:?}")));
}
