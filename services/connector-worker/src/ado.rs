//! Connection strings in the style of ADO, such as `Server=db;Database=sales;User Id=app`, as URLs.

use std::collections::HashMap;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use weir_core::settings::expand;
use weir_core::{Code, Result};

/// By key, in lower case and without spaces. A value may be in quotes or braces, to hold a semicolon.
fn pairs(mut text: &str) -> Result<HashMap<String, String>> {
    let malformed = || Code::InvalidSettings.error("it is neither a URL nor a list of key=value");
    let mut pairs = HashMap::new();
    while !text.trim_matches([' ', ';']).is_empty() {
        let (key, rest) = text.split_once('=').ok_or_else(malformed)?;
        let rest = rest.trim_start();
        let (value, after) = match rest.chars().next() {
            Some(open @ ('"' | '\'' | '{')) => {
                let close = if open == '{' { '}' } else { open };
                let ends =
                    |at: &usize| rest[at + 1..].trim_start().chars().next().is_none_or(|next| next == ';');
                let end = rest
                    .match_indices(close)
                    .map(|(at, _)| at)
                    .filter(|at| *at > 0)
                    .find(ends)
                    .ok_or_else(malformed)?;
                (rest[1..end].replace(&format!("{close}{close}"), &close.to_string()), &rest[end + 1..])
            }
            _ => rest
                .split_once(';')
                .map_or((rest.trim().into(), ""), |(value, after)| (value.trim().into(), after)),
        };
        pairs.insert(key.replace([' ', ';', '_'], "").to_lowercase(), expand(&value, |_, value| value)?);
        text = after;
    }
    Ok(pairs)
}

pub(crate) fn to_url(text: &str, provider: Option<&str>) -> Result<String> {
    let pairs = pairs(text)?;
    let get = |keys: &[&str]| keys.iter().find_map(|key| pairs.get(*key)).map(String::as_str);
    let server = get(&["server", "host", "datasource", "address", "filename"]).unwrap_or("localhost");
    let named = provider.or(get(&["provider", "driver"])).map(str::to_lowercase);
    let is =
        |words: &[&str]| named.as_ref().is_some_and(|named| words.iter().any(|word| named.contains(word)));
    let scheme = match (named.is_some(), get(&["port"])) {
        _ if is(&["postgres", "npgsql", "pgnp"]) => "postgres",
        _ if is(&["mysql", "maria"]) => "mysql",
        _ if is(&["sqlite"]) => "sqlite",
        (true, _) => {
            return Err(Code::InvalidSettings
                .error(format!("the provider {} is not supported", named.unwrap_or_default())));
        }
        _ if [".db", ".db3", ".sqlite", ".sqlite3"]
            .iter()
            .any(|extension| server.to_lowercase().ends_with(extension)) =>
        {
            "sqlite"
        }
        (_, Some("5432")) => "postgres",
        (_, Some("3306")) => "mysql",
        // Only Npgsql has these two keys.
        _ if pairs.contains_key("host") && pairs.contains_key("username") => "postgres",
        _ => {
            let error =
                Code::InvalidSettings.error("the connection string does not tell which database it is for");
            return Err(error
                .with_hint(r#"add a provider: {"url": "...", "provider": "postgres"}, or mysql or sqlite"#));
        }
    };
    if scheme == "sqlite" {
        return Ok(format!("sqlite://{}", get(&["database"]).unwrap_or(server)));
    }
    let encoded = |keys: &[&str]| {
        get(keys).map(|value| utf8_percent_encode(value, NON_ALPHANUMERIC).to_string()).unwrap_or_default()
    };
    let port = get(&["port"]).map(|port| format!(":{port}")).unwrap_or_default();
    let (user, password) = (encoded(&["userid", "uid", "username", "user"]), encoded(&["password", "pwd"]));
    let database = encoded(&["database", "initialcatalog", "location", "dbname"]);
    let mut url = format!(
        "{scheme}://{user}:{password}@{}{port}/{database}?",
        server.trim_start_matches("tcp:").replace(',', ":")
    );
    let asked = get(&["sslmode"]).or(get(&["encrypt", "ssl"])
        .filter(|on| ["true", "yes"].contains(&&*on.to_lowercase()))
        .map(|_| "require"));
    if let Some(mode) = asked.map(|mode| mode.to_lowercase().replace(['-', '_', ' '], "")) {
        let (postgres, mysql) = match mode.as_str() {
            "disable" | "disabled" | "none" => ("disable", "disabled"),
            "allow" | "prefer" | "preferred" => ("prefer", "preferred"),
            "require" | "required" => ("require", "required"),
            "verifyca" => ("verify-ca", "verify_ca"),
            "verifyfull" | "verifyidentity" => ("verify-full", "verify_identity"),
            _ => return Err(Code::InvalidSettings.error(format!("unknown SSL mode {mode}"))),
        };
        url +=
            &if scheme == "postgres" { format!("sslmode={postgres}") } else { format!("ssl-mode={mysql}") };
    }
    let authority = encoded(&["rootcertificate", "sslca", "sslrootcert"]);
    Ok(if authority.is_empty() { url } else { format!("{url}&ssl-ca={authority}") })
}
