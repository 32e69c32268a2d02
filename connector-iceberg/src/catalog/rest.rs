//! A catalog that speaks Iceberg's REST protocol.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use merge_core::kit::backoff;
use merge_core::{Error, ErrorKind, Result};
use merge_lake::table::conflict;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use url::Url;

use super::http::{Http, Reply};
use super::seam::{Catalog, Change, Identifier, Loaded};
use super::stores::Stores;
use crate::format::{MAIN, Metadata, Update};

type Options = BTreeMap<String, String>;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// How long a table that has not changed keeps the storage credentials that came with it.
const CREDENTIALS_KEPT: Duration = Duration::from_mins(5);

pub(super) struct RestCatalog {
    url: Url,
    options: Options,
    stores: Stores,
    session: Mutex<Option<Arc<Session>>>,
}

/// A client, with what the catalog has said of itself.
struct Session {
    http: Http,
    /// The URL of its namespaces.
    root: String,
    /// What stands between the parts of a namespace in a URL.
    separator: String,
    /// Its settings, among which may be those of its storage.
    config: Options,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct LoadReply {
    metadata_location: Option<String>,
    metadata: Box<RawValue>,
    config: Option<Options>,
    storage_credentials: Option<Vec<Credential>>,
}

#[derive(Deserialize)]
struct Credential {
    prefix: String,
    config: Options,
}

fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

impl Session {
    fn start(url: &Url, options: &Options) -> Result<Self> {
        #[derive(Deserialize)]
        struct Config {
            defaults: Option<Options>,
            overrides: Option<Options>,
        }
        let given = url.as_str().trim_end_matches('/').trim_end_matches("/v1");
        let http = Http::new(given, options)?;
        let query = options.get("warehouse").map(|name| format!("?warehouse={}", escaped(name))).unwrap_or_default();
        let reply = http.send(Method::GET, &format!("{given}/v1/config{query}"), None)?;
        let Config { defaults, overrides } = http.json(&reply, "read the catalog's configuration")?;
        let mut config = defaults.unwrap_or_default();
        config.extend(options.get("prefix").map(|prefix| ("prefix".to_owned(), prefix.clone())));
        config.remove("uri");
        config.extend(overrides.unwrap_or_default());
        // A token that was meant for TLS never goes without it.
        let moved = config.get("uri").filter(|own| own.starts_with("https://") || url.scheme() == "http");
        let base = moved.map_or(given, |own| own.trim_end_matches('/'));
        let prefix = config.get("prefix").map(|own| own.trim_matches('/')).filter(|own| !own.is_empty());
        Ok(Self {
            http,
            root: format!("{base}/v1/{}namespaces", prefix.map(|prefix| format!("{prefix}/")).unwrap_or_default()),
            separator: config.get("namespace-separator").cloned().unwrap_or_else(|| "%1F".to_owned()),
            config,
        })
    }

    fn joined(&self, namespace: &[String]) -> String {
        namespace.iter().map(|part| escaped(part)).collect::<Vec<_>>().join(&self.separator)
    }

    fn tables_url(&self, namespace: &[String]) -> String {
        format!("{}/{}/tables", self.root, self.joined(namespace))
    }

    fn table_url(&self, table: &Identifier) -> String {
        format!("{}/{}", self.tables_url(&table.namespace), escaped(&table.name))
    }

    /// The `member` of every page of a listing at a URL, which ends in `?` or `&`. One that is refused is empty.
    fn list(&self, url: &str, member: &str) -> Result<Vec<Value>> {
        let (mut items, mut token, mut seen) = (Vec::new(), String::new(), HashSet::new());
        while seen.insert(token.clone()) {
            let reply = self.http.send(Method::GET, &format!("{url}pageToken={}", escaped(&token)), None)?;
            if matches!(reply.status.as_u16(), 400 | 403..=406) {
                break;
            }
            let page: Value = self.http.json(&reply, "list the catalog")?;
            items.extend(page[member].as_array().into_iter().flatten().cloned());
            token = page["next-page-token"].as_str().unwrap_or_default().to_owned();
        }
        Ok(items)
    }

    /// Creates each level of a namespace that is missing.
    fn create_namespace(&self, namespace: &[String]) -> Result<()> {
        for level in (1..=namespace.len()).map(|length| &namespace[..length]) {
            if self.http.send(Method::GET, &format!("{}/{}", self.root, self.joined(level)), None)?.status.as_u16()
                != 404
            {
                continue;
            }
            let reply =
                self.http.send(Method::POST, &self.root, Some(&json!({"namespace": level, "properties": {}})))?;
            if !reply.status.is_success() && reply.status != StatusCode::CONFLICT {
                return Err(self.http.refusal(&reply, "create the namespace"));
            }
        }
        Ok(())
    }

    fn delete(&self, url: &str) -> Result<()> {
        match self.http.send(Method::DELETE, url, None)? {
            reply if reply.status.is_success() || reply.status == StatusCode::NOT_FOUND => Ok(()),
            reply => Err(self.http.refusal(&reply, "drop it")),
        }
    }
}

impl RestCatalog {
    pub(super) fn new(url: &Url, options: &Options, stores: Stores) -> Self {
        Self { url: url.clone(), options: options.clone(), stores, session: Mutex::default() }
    }

    fn session(&self) -> Result<Arc<Session>> {
        match &mut *self.session.lock() {
            Some(session) => Ok(Arc::clone(session)),
            none => Ok(Arc::clone(none.insert(Session::start(&self.url, &self.options)?.into()))),
        }
    }

    fn loaded(&self, session: &Session, reply: LoadReply, is_staged: bool) -> Result<Loaded> {
        let file = reply.metadata_location.unwrap_or_default();
        let metadata = Metadata::parse(reply.metadata.get().as_bytes(), &file)?;
        let credentials = reply.storage_credentials.into_iter().flatten();
        let own = credentials.filter(|own| format!("{}/", metadata.location).starts_with(&own.prefix));
        let mut vended = session.config.clone();
        vended.extend(reply.config.into_iter().flatten());
        vended.extend(own.max_by_key(|own| own.prefix.len()).into_iter().flat_map(|own| own.config));
        let storage = self.stores.open(&metadata.location, &vended)?;
        Ok(Loaded::new(metadata, (!is_staged).then_some(file), storage))
    }

    /// Finds out what has become of a commit that was not confirmed, by the `snapshot` that it adds. `None` if it has
    /// not landed, but still could.
    fn has_landed(&self, table: &Identifier, base: &Loaded, snapshot: Option<i64>) -> Result<Option<bool>> {
        let Some(now) = self.load(table, None)? else { return Ok(base.metadata_file.as_ref().map(|_| false)) };
        if snapshot.is_some_and(|id| now.metadata.snapshot(id).is_some()) {
            return Ok(Some(true));
        }
        let (before, now) = (&base.metadata, &now.metadata);
        // Unless the snapshot after the base is another's, ours may have landed and expired.
        let has_rival = now.snapshots.iter().any(|own| own.sequence_number == before.last_sequence_number + 1);
        let has_lost = has_rival || now.table_uuid != before.table_uuid;
        Ok(has_lost.then_some(false))
    }

    /// Whether the commit has landed, given what the catalog has answered. It is never sent again.
    fn outcome(&self, table: &Identifier, base: &Loaded, snapshot: Option<i64>, reply: Result<Reply>) -> Result<bool> {
        let unknown = match reply {
            Ok(reply) if reply.status.is_success() => return Ok(true),
            // A proxy may have sent it twice, and a sequence number that is taken is no conflict to some catalogs.
            Ok(reply) => match self.has_landed(table, base, snapshot) {
                Ok(Some(has_landed)) => return Ok(has_landed),
                Ok(None) if reply.status == StatusCode::CONFLICT => return Ok(false),
                Err(error) if reply.status == StatusCode::CONFLICT => {
                    Error::new(ErrorKind::CommitUnknown, error.reason())
                }
                _ => return Err(self.session()?.http.refusal(&reply, "commit")),
            },
            Err(error) if error.kind() == ErrorKind::CommitUnknown => error,
            Err(error) => return Err(error),
        };
        for wait in backoff(Duration::from_millis(200), Duration::from_secs(2)).take(5) {
            match self.has_landed(table, base, snapshot) {
                Ok(Some(has_landed)) => return Ok(has_landed),
                _ => std::thread::sleep(wait),
            }
        }
        Err(unknown)
    }
}

/// What must still hold for a change of an existing table.
fn requirements(base: &Metadata) -> Vec<Value> {
    vec![
        json!({"type": "assert-table-uuid", "uuid": base.table_uuid}),
        json!({"type": "assert-ref-snapshot-id", "ref": MAIN, "snapshot-id": base.current_snapshot_id}),
        json!({"type": "assert-current-schema-id", "current-schema-id": base.current_schema_id}),
        json!({"type": "assert-last-assigned-field-id", "last-assigned-field-id": base.last_column_id}),
        json!({"type": "assert-default-spec-id", "default-spec-id": base.default_spec_id}),
    ]
}

/// The updates that make a `staged` table out of nothing.
fn creation(staged: &Metadata) -> Result<Vec<Value>> {
    let order = staged.sort_orders.iter().find(|order| order["order-id"] == staged.default_sort_order_id);
    Ok(vec![
        json!({"action": "assign-uuid", "uuid": staged.table_uuid}),
        json!(Update::UpgradeFormatVersion { format_version: staged.format_version }),
        json!(Update::AddSchema { schema: staged.schema()?.clone(), last_column_id: staged.last_column_id }),
        json!(Update::SetCurrentSchema { schema_id: -1 }),
        json!({"action": "add-spec", "spec": staged.spec_of(staged.default_spec_id)?}),
        json!({"action": "set-default-spec", "spec-id": -1}),
        json!({"action": "add-sort-order", "sort-order": order}),
        json!({"action": "set-default-sort-order", "sort-order-id": -1}),
        json!({"action": "set-location", "location": staged.location}),
        json!(Update::SetProperties { updates: staged.properties.clone() }),
    ])
}

impl Catalog for RestCatalog {
    fn load(&self, table: &Identifier, known: Option<&Arc<Loaded>>) -> Result<Option<Arc<Loaded>>> {
        let session = self.session()?;
        let reply = session.http.send(Method::GET, &session.table_url(table), None)?;
        if reply.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let reply: LoadReply = session.http.json(&reply, "load the table")?;
        let is_same = |known: &&Arc<Loaded>| {
            known.metadata_file == reply.metadata_location && known.loaded_at.elapsed() < CREDENTIALS_KEPT
        };
        match known.filter(is_same) {
            Some(known) => Ok(Some(Arc::clone(known))),
            None => Ok(Some(self.loaded(&session, reply, false)?.into())),
        }
    }

    fn stage(&self, table: &Identifier, draft: Metadata) -> Result<Loaded> {
        let session = self.session()?;
        session.create_namespace(&table.namespace)?;
        let mut properties = draft.properties.clone();
        properties.insert("format-version".to_owned(), draft.format_version.to_string());
        let request = json!({
            "name": table.name,
            "schema": draft.schema()?,
            "partition-spec": draft.spec_of(draft.default_spec_id)?,
            "stage-create": true,
            "properties": properties,
        });
        let reply = session.http.send(Method::POST, &session.tables_url(&table.namespace), Some(&request))?;
        if reply.status == StatusCode::CONFLICT {
            return Err(conflict("created the table"));
        }
        self.loaded(&session, session.http.json(&reply, "create the table")?, true)
    }

    fn commit(&self, table: &Identifier, base: &Loaded, change: Change) -> Result<bool> {
        let session = self.session()?;
        let (requirements, mut updates) = match base.metadata_file {
            Some(_) => (requirements(&base.metadata), Vec::new()),
            None => (vec![json!({"type": "assert-create"})], creation(&base.metadata)?),
        };
        updates.extend(change.updates.iter().map(|update| json!(update)));
        let identifier = json!({"namespace": table.namespace, "name": table.name});
        let request = json!({"identifier": identifier, "requirements": requirements, "updates": updates});
        let snapshot = change.updates.iter().find_map(|update| match update {
            Update::AddSnapshot { snapshot } => Some(snapshot.snapshot_id),
            _ => None,
        });
        let url = session.table_url(table);
        change.land(base, || self.outcome(table, base, snapshot, session.http.send_once(&url, &request)))
    }

    fn namespaces(&self, parent: &[String]) -> Result<Vec<String>> {
        let session = self.session()?;
        let query = if parent.is_empty() { String::new() } else { format!("parent={}&", session.joined(parent)) };
        let listed = session.list(&format!("{}?{query}", session.root), "namespaces")?;
        Ok(listed.iter().filter_map(|parts| parts[parent.len()].as_str()).map(str::to_owned).collect())
    }

    fn tables(&self, namespace: &[String]) -> Result<Vec<String>> {
        let session = self.session()?;
        let listed = session.list(&format!("{}?", session.tables_url(namespace)), "identifiers")?;
        Ok(listed.iter().filter_map(|table| table["name"].as_str()).map(str::to_owned).collect())
    }

    fn drop_table(&self, table: &Identifier) -> Result<()> {
        self.session().and_then(|session| session.delete(&session.table_url(table)))
    }

    fn drop_namespace(&self, namespace: &[String]) -> Result<()> {
        self.session().and_then(|session| session.delete(&format!("{}/{}", session.root, session.joined(namespace))))
    }
}
