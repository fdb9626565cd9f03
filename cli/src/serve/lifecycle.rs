//! A server's life. New settings start new services on the same sockets, and the old ones finish what they have.

use std::path::PathBuf;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::signal::unix::{SignalKind, signal};
use weir_core::drain::Drain;
use weir_core::settings::{CONNECTIONS_FILE, SETTINGS_FILE, Settings};
use weir_core::{Code, Result};

use super::{Ports, Role, start};
use crate::io_failure;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// Of the files that a server reads when it starts.
fn contents(settings: &Settings) -> Vec<Option<Vec<u8>>> {
    let (tls, cluster) = (settings.tls.iter().flat_map(|tls| [&tls.cert, &tls.key]), &settings.cluster);
    let named = tls.chain([&cluster.ca, &cluster.cert, &cluster.key].into_iter().flatten()).cloned();
    let files = [SETTINGS_FILE, CONNECTIONS_FILE].map(PathBuf::from).into_iter().chain(named);
    files.map(|file| std::fs::read(settings.project.join(file)).ok()).collect()
}

fn reloaded(old: &Settings) -> Result<Settings> {
    let new = Settings::load(&old.project)?;
    let guards = |all: &Settings| {
        [all.auth.is_some(), all.tls.is_some(), all.cluster.has_secret(), all.cluster.ca.is_some()]
    };
    if guards(old).into_iter().zip(guards(&new)).any(|(before, after)| before && !after) {
        return Err(Code::InvalidSettings.error("only a restart turns off authentication or TLS"));
    }
    Ok(new)
}

pub(super) async fn run(
    mut settings: Settings,
    role: Role,
    ports: &Ports,
    announce: impl FnOnce(),
) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate()).map_err(io_failure)?;
    let (mut drain, mut loaded) = (Drain::default(), contents(&settings));
    let mut servers = FuturesUnordered::from_iter([start(&settings, role, ports, &drain)?]);
    announce();
    let (mut looks, mut seen) = (tokio::time::interval(LOOK_INTERVAL), loaded.clone());
    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            Some(ended) = servers.next() => ended?,
            _ = looks.tick() => {
                // A file that is still being written differs at the next look.
                let is_settled = std::mem::replace(&mut seen, contents(&settings)) == seen;
                if !is_settled || seen == loaded {
                    continue;
                }
                let next = Drain::default();
                match reloaded(&settings).and_then(|new| Ok((start(&new, role, ports, &next)?, new))) {
                    Ok((server, new)) => {
                        servers.push(server);
                        std::mem::replace(&mut drain, next).closed.cancel();
                        (seen, settings) = (contents(&new), new);
                        tracing::info!("reloaded the settings");
                    }
                    Err(error) => tracing::error!("the new settings are not in use: {error}"),
                }
                loaded = seen.clone();
            }
        }
    }

    tracing::info!("stopping");
    drain.unready.cancel();
    let close = async {
        tokio::time::sleep(settings.shutdown.delay).await;
        ports.close();
        drain.closed.cancel();
        tokio::time::sleep(settings.shutdown.grace).await;
        tracing::warn!("cancelling the calls that outlasted shutdown.grace");
    };
    tokio::select! {
        () = close => Ok(()),
        outcome = futures::TryStreamExt::try_collect::<()>(servers) => outcome,
    }
}
