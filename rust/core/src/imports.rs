//! The modules of the core import in one direction, in the order in which lib.rs lists them.

use std::fs;
use std::path::Path;

/// The source of a module, without its tests.
fn source_of(path: &Path) -> String {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.map(|entry| source_of(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path.with_extension("rs")).unwrap();
    if path.ends_with("tests.rs") { String::new() } else { text.split("#[cfg(test)]").next().unwrap().to_owned() }
}

/// The words that follow `crate::`, alone or in braces.
fn imports(source: &str) -> Vec<&str> {
    let is_separator = |c: char| !(c.is_alphanumeric() || c == '_');
    let words = source.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(is_separator).collect(),
        None => vec![rest.split(is_separator).next().unwrap()],
    });
    words.collect()
}

#[test]
fn no_module_imports_from_its_own_group_or_an_earlier_one() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut forbidden: Vec<String> = Vec::new();
    for group in source_of(&root.join("lib")).split("\n\n") {
        let names =
            group.lines().filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';'));
        forbidden.extend(names.clone().map(str::to_owned));
        for name in names {
            let source = source_of(&root.join(name));
            let upward = imports(&source)
                .into_iter()
                .find(|import| *import != name && forbidden.iter().any(|other| other == import));
            assert_eq!(upward, None, "imported by {name}");
        }
    }
    assert!(forbidden.len() > 15, "lib.rs lists only {forbidden:?}");
}
