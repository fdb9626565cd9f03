//! No text makes the `.mql` scanner or a template panic.
#![no_main]

use weir_mql::{Quoting, Script, Syntax, Template};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let syntax = |name: &str| (name != "none").then(|| Syntax::of_kind(name));
    if let Err(error) = Script::parse(text, &syntax) {
        weir_mql::line_and_column(text, error.offset);
    }
    let row = serde_json::json!({"a": "it's \\ é", "n": -1, "none": null, "list": [{"b": "x-y"}, {"b": ""}]});
    for quoting in [Quoting::Sql, Quoting::Comprehension, Quoting::Mql(&syntax)] {
        let _ = Template::parse(text).and_then(|template| template.render(&row, quoting));
    }
});
