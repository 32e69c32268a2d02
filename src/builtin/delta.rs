//! Opens Delta tables by a path or a URL.

use std::sync::Arc;

use connector_delta::{DeltaLake, DeltaSource};
use merge_core::{Error, ErrorKind, Result, Sink};

use crate::connectors::{Connectors, Options, check_is_path, scheme};

pub(super) fn register(mut all: Connectors) -> Connectors {
    all.sources.delta =
        Some(|opening, wanted| Ok(Box::new(DeltaSource::new(delta_lake(&opening.url, &opening.options)?, wanted))));
    all.register_feature("delta", |url, options| async { open(url, options).await.map(Sink::new) })
        .extend_feature("delta", |delta| delta.advise = advise)
        .with_scratch("delta", |url, options| Box::pin(async { Ok(Arc::new(open(url, options).await?) as _) }))
}

async fn open(url: String, options: Options) -> Result<DeltaLake> {
    #[cfg(feature = "spark")]
    if let Some(engine) = options.get("engine") {
        let others = options.clone().into_iter().filter(|(name, _)| name != "engine").collect();
        return delta_lake(&url, &others)?.on_cluster(engine).await;
    }
    delta_lake(&url, &options)
}

/// The Delta tables at a path or a URL.
pub(crate) fn delta_lake(url: &str, options: &Options) -> Result<DeltaLake> {
    let lake =
        if merge_cloud::split(url).is_some() { DeltaLake::in_cloud(url) } else { DeltaLake::new(local_path(url)?) };
    let is_url = |location: &str| scheme(location).is_some_and(|own| location[own.len()..].starts_with(":/"));
    // A table's own location can be the first that is in a cloud, and so needs the others.
    let (locations, others): (Vec<_>, Vec<_>) = options.iter().partition(|(name, _)| name.starts_with("location."));
    let mut paths = locations.iter().map(|(_, location)| location).filter(|location| !is_url(location));
    paths.try_for_each(|path| check_is_path(path))?;
    locations.into_iter().chain(others).try_fold(lake?, |lake, (name, value)| lake.option(name, value))
}

fn local_path(url: &str) -> Result<std::path::PathBuf> {
    let is_plain = |url: &url::Url| url.query().or(url.fragment()).is_none();
    let path = match scheme(url) {
        None => check_is_path(url).map(|()| (!url.is_empty()).then(|| url.into()))?,
        Some(_) => url::Url::parse(url).ok().filter(is_plain).and_then(|url| url.to_file_path().ok()),
    };
    let remedy = "give a path, or file:///PATH with no parameters";
    path.ok_or_else(|| Error::usage(format!("`{url}` is no folder on this machine"), remedy))
}

/// Adds to a remedy that leaving the engine out may help. An engine lacks features that the connector has by itself.
fn advise(error: Error, options: &Options) -> Error {
    match error.remedy() {
        Some(remedy)
            if error.kind() == ErrorKind::Unsupported
                && options.contains_key("engine")
                && !remedy.contains("`engine`") =>
        {
            let remedy = format!("{remedy}, or try without the option `engine`");
            error.with_remedy(remedy)
        }
        _ => error,
    }
}
