//! Renders the commands' help as Markdown, and keeps `docs/commands.md` up to date.

use std::fs;

use clap::{Arg, CommandFactory};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md");
const MARKER: &str =
    "<!-- Generated from here on: MENSHEN_PIN=1 cargo test --lib command_reference -->\n";

#[test]
fn the_page_is_up_to_date() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (introduction, _) = page.split_once(MARKER).unwrap();
    let root = super::Command::command();
    let shared = Vec::from_iter(
        root.find_subcommand("reload")
            .unwrap()
            .get_arguments()
            .map(item),
    );
    let mut current = format!(
        "{introduction}{MARKER}\nCommands that talk to a running node also take:\n\n{}",
        shared.concat()
    );
    let mut lists = Vec::new();
    for command in root.get_subcommands() {
        current += &format!("\n## {}\n", command.get_name());
        describe(command, "", &shared, &mut lists, &mut current);
    }

    if std::env::var_os("MENSHEN_PIN").is_some() {
        return fs::write(PAGE, current).unwrap();
    }
    assert!(
        page == current,
        "docs/commands.md is out of date; run MENSHEN_PIN=1 cargo test --lib command_reference"
    );
}

/// `lists` has each earlier command's name and items, so that a long list is not repeated.
fn describe(
    command: &clap::Command,
    parent: &str,
    shared: &[String],
    lists: &mut Vec<(String, Vec<String>)>,
    page: &mut String,
) {
    let name = format!("{parent}{}", command.get_name());
    let arguments = || command.get_arguments().filter(|it| !it.is_hide_set());
    let operands =
        arguments()
            .filter(|it| it.is_positional())
            .map(|it| match it.is_required_set() {
                true => format!(" {}", usage(it)),
                false => format!(" [{}]", usage(it)),
            });
    let about = command.get_about().expect("every command has help");
    *page += &format!("\n**`{name}{}`**: {about}\n", operands.collect::<String>());

    let listed = arguments().filter(|it| !it.is_positional() || it.get_help().is_some());
    let mut items = Vec::from_iter(listed.map(item).filter(|it| !shared.contains(it)));
    let is_included = |(_, earlier): &&(String, Vec<String>)| {
        earlier.len() > 3 && earlier.iter().all(|it| items.contains(it))
    };
    if let Some((other, earlier)) = lists.iter().find(is_included) {
        items.retain(|it| !earlier.contains(it));
        items.insert(0, format!("- The flags of `{other}`\n"));
    }
    if !items.is_empty() {
        *page += &format!("\n{}", items.concat());
    }
    let prefix = format!("{name} ");
    lists.push((name, items));
    for command in command.get_subcommands() {
        describe(command, &prefix, shared, lists, page);
    }
}

fn usage(argument: &Arg) -> String {
    let value = argument.get_value_names().map(|names| names[0].to_string());
    let value = value.filter(|_| argument.get_action().takes_values());
    let words = [argument.get_long().map(|long| format!("--{long}")), value];
    Vec::from_iter(words.into_iter().flatten()).join(" ")
}

fn item(argument: &Arg) -> String {
    let mut text = format!("- `{}`", usage(argument));
    if let Some(help) = argument.get_help() {
        text += &format!(": {help}");
    }
    if argument.get_action().takes_values() {
        let values = argument.get_possible_values();
        let values = Vec::from_iter(values.iter().map(|it| it.get_name()));
        if !values.is_empty() {
            text += &format!(" [{}]", values.join(", "));
        }
    }
    if let Some(default) = argument.get_default_values().first() {
        text += &format!(" [default: {}]", default.display());
    }
    text + "\n"
}
