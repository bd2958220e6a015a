//! Checks the commands, configs and links in the docs.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Parser;
use proxy_config::Config;

use super::Command;

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = [root.to_owned(), root.join("docs")]
        .into_iter()
        .flat_map(|folder| folder.read_dir().unwrap());
    let pages = files
        .map(|file| file.unwrap().path())
        .filter(|file| file.extension().is_some_and(|it| it == "md"));
    pages
        .map(|page| (page.clone(), fs::read_to_string(page).unwrap()))
        .collect()
}

fn blocks(language: &str) -> Vec<String> {
    let of_page =
        |(_, text): (_, String)| {
            Vec::from_iter(text.split("```").filter_map(|part| {
                Some(part.strip_prefix(language)?.strip_prefix('\n')?.to_owned())
            }))
        };
    pages().into_iter().flat_map(of_page).collect()
}

#[test]
fn every_command_that_they_show_is_taken() {
    let text = [blocks("sh"), blocks("console")]
        .concat()
        .concat()
        .replace("\\\n", "");
    let parts = text
        .lines()
        .flat_map(|line| line.trim_start_matches("$ ").split(" | "))
        .flat_map(|it| it.split(" && "));
    let commands = Vec::from_iter(
        parts
            .filter(|it| it.starts_with("menshen "))
            .flat_map(|it| it.split(" >").next()),
    );

    let refused = commands.iter().filter_map(|line| {
        Some(format!(
            "{line}: {}",
            Command::try_parse_from(shlex::split(line).unwrap()).err()?
        ))
    });

    assert_eq!(Vec::from_iter(refused), [""; 0]);
    assert!(commands.len() > 50);
}

#[test]
fn every_config_that_they_show_is_valid_but_for_its_files() {
    const SITE: &str = "[[site]]\nhosts = ['*']\n";
    const ROUTE: &str = "[[site.route]]\npath = '/docs'\norigins = ['https://a']\n";
    let mistakes = |text: String| {
        let all = Config::parse(&text, Path::new(""))
            .err()
            .unwrap_or_default();
        Vec::from_iter(all.into_iter().map(|it| it.problem).filter(|it| {
            ![
                "no file",
                "cannot read",
                "cannot open",
                "cannot be read",
                "the environment",
            ]
            .iter()
            .any(|lack| it.contains(lack))
        }))
    };
    let mut refused = Vec::new();
    for block in blocks("toml") {
        // A block is a gate's config, a whole config, or a fragment of a config, site or route.
        if toml::from_str::<menshen_gate_client::api::Settings>(&block).is_err() {
            let readings = [
                block.clone(),
                format!("{block}{ROUTE}"),
                format!("{block}{SITE}{ROUTE}"),
                format!("{SITE}{block}{ROUTE}"),
                format!("{SITE}{ROUTE}{block}"),
                format!("{SITE}[[site.route]]\npath = '/'\n{block}"),
            ];
            let fewest = readings
                .into_iter()
                .map(mistakes)
                .min_by_key(Vec::len)
                .unwrap();
            refused.extend(fewest.into_iter().map(|why| format!("{why}, in {block}")));
        }
    }
    assert_eq!(refused, [""; 0]);
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-")
            .replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    };
    let mut broken = Vec::new();
    for (page, text) in pages() {
        let links = text
            .split("](")
            .skip(1)
            .flat_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, place) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let has_place = || {
                fs::read_to_string(&file)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == place)
            };
            if !file.exists() || !(place.is_empty() || has_place()) {
                broken.push(format!("{page:?}: {link}"));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
