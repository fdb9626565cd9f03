//! The reference pages are those of the code. `WEIR_WRITE_DOCS=1` writes the one of the settings.

use serde_json::json;
use weir_core::Code;
use weir_core::settings::Settings;

use crate::support::Project;

const SETTINGS_PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md");

/// Each one's name, its meaning and its default.
fn settings() -> Vec<[String; 3]> {
    let (mut all, mut section, mut comment) = (Vec::new(), String::new(), String::new());
    for line in include_str!("../../crates/core/src/settings.rs").lines() {
        if let Some(name) = line.strip_prefix("pub struct ").and_then(|rest| rest.strip_suffix(" {")) {
            (section, comment) = (name.to_lowercase(), String::new());
        } else if line == "}" || section == "settings" {
            section.clear();
        } else if let Some(text) = line.strip_prefix("    ///") {
            comment += text;
        } else if let Some((name, _)) =
            line.trim().trim_start_matches("pub ").split_once(": ").filter(|_| !section.is_empty())
        {
            let text = std::mem::take(&mut comment);
            let (meaning, default) = text
                .trim()
                .trim_end_matches('.')
                .split_once(". Default: ")
                .unwrap_or((text.trim().trim_end_matches('.'), ""));
            assert!(!meaning.is_empty(), "{section}.{name} has no comment");
            all.push([format!("{section}.{name}"), meaning.into(), default.into()]);
        }
    }
    all
}

#[test]
fn the_page_of_settings_is_current() {
    let page = std::fs::read_to_string(SETTINGS_PAGE).unwrap();
    let head = "| Setting | Default | Meaning |\n|---|---|---|\n";
    let rows: String = settings()
        .iter()
        .map(|[name, meaning, default]| format!("| `{name}` | {default} | {meaning} |\n"))
        .collect();
    let current = format!("{}{head}{rows}", page.split(head).next().unwrap());
    if std::env::var_os("WEIR_WRITE_DOCS").is_some() {
        return std::fs::write(SETTINGS_PAGE, current).unwrap();
    }
    assert_eq!(page, current);
}

#[test]
fn a_default_that_is_a_value_is_the_real_one() {
    let project = Project::empty();
    let loaded = |text: &str| {
        std::fs::write(project.path("weir.toml"), text).unwrap();
        format!("{:?}", Settings::load(&project.path("")).unwrap())
    };
    let values =
        settings().into_iter().filter(|[.., default]| default.starts_with('`') && !default.contains(' '));
    let lines: String =
        values.map(|[name, _, default]| format!("{name} = '{}'\n", default.trim_matches('`'))).collect();
    assert!(lines.lines().count() > 10);
    assert_eq!(loaded(&lines), loaded("[auth]"));
}

#[test]
fn every_error_code_is_listed_with_its_status() {
    let variants = include_str!("../../crates/core/src/error.rs").split("pub enum Code {").nth(1).unwrap();
    for variant in variants.lines().skip(1).map_while(|line| line.trim().strip_suffix(',')) {
        let words = variant
            .chars()
            .map(|letter| if letter.is_uppercase() { format!("_{letter}") } else { letter.into() });
        let name = words.collect::<String>()[1..].to_lowercase();
        let status = serde_json::from_value::<Code>(json!(name)).unwrap().http_status().to_string();
        let has_both = |row: &str| {
            row.contains(&format!("`{name}`"))
                && row.split('|').nth(1).is_some_and(|first| first.contains(&status))
        };
        assert!(include_str!("../../docs/api.md").lines().any(has_both), "{status} {name}");
    }
}
