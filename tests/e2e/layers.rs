//! The crates import each other as the table in `docs/architecture.md` says.

use std::fs;
use std::path::Path;

#[test]
fn imports_point_down_and_never_from_the_proxy_to_the_doors() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let rows = Vec::from_iter(page.lines().filter_map(|line| {
        let (folder, rest) = line.strip_prefix("| `")?.split_once("` | ")?;
        Some((folder, rest.starts_with("Doors")))
    }));
    let row_of = |folder: &str| {
        rows.iter()
            .position(|(known, _)| *known == folder)
            .unwrap_or_else(|| panic!("the table lacks {folder}"))
    };
    let crates = fs::read_dir(root.join("crates"))
        .unwrap()
        .map(|it| format!("crates/{}", it.unwrap().file_name().display()));

    let mut imports = 0;
    for folder in crates.filter(|it| it != "crates/testing") {
        let manifest = fs::read_to_string(root.join(&folder).join("Cargo.toml")).unwrap();
        let manifest: toml::Table = manifest.parse().unwrap();
        let own = row_of(&folder);
        for name in manifest
            .get("dependencies")
            .into_iter()
            .flat_map(|it| it.as_table().unwrap().keys())
        {
            let imported = match name.strip_prefix("menshen-") {
                Some(name) => row_of(&format!("crates/{name}")),
                None if root.join(name).join("Cargo.toml").exists() => row_of(name),
                None => continue,
            };
            assert!(imported > own, "{folder} imports {name}, which is above it");
            assert!(
                rows[own].1 || !rows[imported].1,
                "{folder} imports {name}, from the doors"
            );
            imports += 1;
        }
    }
    assert!(imports > 50);
}
