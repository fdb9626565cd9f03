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
        // A driver is one of ODBC's, unless Weir has its own for that database.
        _ if provider.is_some_and(|name| name.eq_ignore_ascii_case("odbc")) || pairs.contains_key("dsn") => {
            "odbc"
        }
        _ if is(&["redshift"]) => "redshift",
        _ if is(&["sqlserver", "sql server", "mssql", "sqlclient", "sqloledb", "msoledbsql", "sqlncli"]) => {
            "sqlserver"
        }
        _ if is(&["oracle", "oraoledb", "msdaora"]) => "oracle",
        _ if is(&["postgres", "npgsql", "pgnp"]) => "postgres",
        _ if is(&["mysql", "maria"]) => "mysql",
        _ if is(&["sqlite"]) => "sqlite",
        _ if pairs.contains_key("driver") => "odbc",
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
        (_, Some("5439")) => "redshift",
        _ if get(&["initialcatalog", "trustservercertificate", "trustedconnection"]).is_some() => "sqlserver",
        // The others need the name of a database.
        _ if pairs.contains_key("datasource")
            && pairs.contains_key("userid")
            && get(&["database", "location"]).is_none() =>
        {
            "oracle"
        }
        // Only Npgsql has these two keys.
        _ if pairs.contains_key("host") && pairs.contains_key("username") => "postgres",
        _ => {
            let error =
                Code::InvalidSettings.error("the connection string does not tell which database it is for");
            return Err(error
                .with_hint(r#"add a provider: {"url": "...", "provider": "postgres"}, or mysql, sqlserver, oracle, sqlite or odbc"#));
        }
    };
    if scheme == "sqlite" {
        return Ok(format!("sqlite://{}", get(&["database"]).unwrap_or(server)));
    }
    if scheme == "odbc" {
        return Ok(format!("odbc://{}", expand(text, |_, value| value)?));
    }
    let encoded = |keys: &[&str]| {
        get(keys).map(|value| utf8_percent_encode(value, NON_ALPHANUMERIC).to_string()).unwrap_or_default()
    };
    let port = get(&["port"]).map(|port| format!(":{port}")).unwrap_or_default();
    let (user, password) = (encoded(&["userid", "uid", "username", "user"]), encoded(&["password", "pwd"]));
    let database = encoded(&["database", "initialcatalog", "location", "dbname"]);
    let is_on =
        |keys: &[&str]| get(keys).is_some_and(|on| ["true", "yes", "sspi"].contains(&&*on.to_lowercase()));
    if ["sqlserver", "oracle"].contains(&scheme) && is_on(&["integratedsecurity", "trustedconnection"]) {
        return Err(Code::InvalidSettings
            .error("integrated security is not supported")
            .with_hint("give a user and a password"));
    }
    if scheme == "oracle" {
        return Ok(format!(
            "oracle://{user}:{password}@oracle?connect={}",
            encoded(&["datasource", "server"])
        ));
    }
    if scheme == "sqlserver" {
        // `host\instance,port`. With a port, the instance's name is not needed.
        let (host, own_port) = server
            .trim_start_matches("tcp:")
            .split_once(',')
            .unwrap_or((server.trim_start_matches("tcp:"), ""));
        let (host, instance) = host.split_once('\\').unwrap_or((host, ""));
        let port = if own_port.is_empty() { port } else { format!(":{}", own_port.trim()) };
        if !instance.is_empty() && port.is_empty() {
            return Err(Code::InvalidSettings.error("a named instance needs its port, as in host\\name,1433"));
        }
        let host = if [".", "(local)"].contains(&host) { "localhost" } else { host };
        let options = ["encrypt", "trustservercertificate"]
            .map(|key| get(&[key]).map(|_| format!("{key}={}", encoded(&[key]))));
        return Ok(format!(
            "sqlserver://{user}:{password}@{host}{port}/{database}?{}",
            options.into_iter().flatten().collect::<Vec<_>>().join("&")
        ));
    }
    let mut url = format!(
        "{scheme}://{user}:{password}@{}{port}/{database}?",
        server.trim_start_matches("tcp:").replace(',', ":")
    );
    let asked = get(&["sslmode"]).or(is_on(&["encrypt", "ssl"]).then_some("require"));
    if let Some(mode) = asked.map(|mode| mode.to_lowercase().replace(['-', '_', ' '], "")) {
        let (postgres, mysql) = match mode.as_str() {
            "disable" | "disabled" | "none" => ("disable", "disabled"),
            "allow" | "prefer" | "preferred" => ("prefer", "preferred"),
            "require" | "required" => ("require", "required"),
            "verifyca" => ("verify-ca", "verify_ca"),
            "verifyfull" | "verifyidentity" => ("verify-full", "verify_identity"),
            _ => return Err(Code::InvalidSettings.error(format!("unknown SSL mode {mode}"))),
        };
        url += &if scheme != "mysql" { format!("sslmode={postgres}") } else { format!("ssl-mode={mysql}") };
    }
    let authority = encoded(&["rootcertificate", "sslca", "sslrootcert"]);
    Ok(if authority.is_empty() { url } else { format!("{url}&ssl-ca={authority}") })
}
