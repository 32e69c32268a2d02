//! Builds the crates and the wheel, and tries each way of installing them outside the checkout.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{cargo, output, project_root, run as check, target_folder};
use crate::python::Python;
use crate::stand_ins::{KINETICA, Running, SNOWFLAKE};
use crate::{packages, tidy};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const LIBRARIES: [&str; 10] = [
    "merge-core",
    "source-postgres",
    "merge-cloud",
    "merge-expr",
    "merge-lake",
    "connector-delta",
    "connector-iceberg",
    "connector-jdbc",
    "connector-kinetica",
    "connector-snowflake",
];
const PROGRAM: &str = r#"
#[tokio::main]
async fn main() -> mergesink::Result<()> {
    let sink = mergesink::open(&std::env::args().nth(1).unwrap()).await?;
    let rows = [std::collections::BTreeMap::from([("id", 1)])];
    let report = sink.write_rows(&mergesink::Write::upsert("packaged").key(["id"]), &rows).await?;
    Ok(assert_eq!(report.tables[0].inserted, 1))
}
"#;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Try unoptimised builds, which is several times faster
    #[arg(long)]
    debug: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    packages::install()?;
    let (empty, python) = (tempfile::tempdir()?, Python::install()?);
    let folder = empty.path();
    let install = |name: &str, source: &[&str]| {
        let mut install = cargo(if arguments.debug { "install --debug --root" } else { "install --root" });
        check(install.arg(name).args(source).current_dir(folder))?;
        main_job(&folder.join(name), &format!("cargo install from {name}"))
    };
    install("git", &["--locked", "--git", &format!("file://{}", project_root().display()), "mergesink"])?;

    // Building them below is the verification, and a registry that lacks them cannot serve as their source.
    check(&mut cargo(
        "package --workspace --exclude xtask --exclude file-connector --exclude mergesink-python --locked --no-verify",
    ))?;
    let mut patches = "[patch.crates-io]\n".to_owned();
    for name in LIBRARIES.iter().chain(&["mergesink"]) {
        let archive = target_folder().join(format!("package/{name}-{VERSION}.crate"));
        check(Command::new("tar").arg("-xf").arg(archive).current_dir(folder))?;
        patches += &format!("{name} = {{ path = \"{name}-{VERSION}\" }}\n");
    }
    fs::create_dir(folder.join(".cargo"))?;
    fs::write(folder.join(".cargo/config.toml"), patches + "[profile.dev]\ndebug = false\n")?;
    install("crates", &["--path", &format!("mergesink-{VERSION}")])?;

    for (feature, _) in tidy::CONNECTORS.iter().filter(|(feature, _)| !feature.starts_with("source-")) {
        as_library(&folder.join(feature), feature, &python)?;
    }
    wheel(&folder.join("wheel"), arguments, &python)
}

fn main_job(root: &Path, how: &str) -> Result<()> {
    let mergesink =
        |arguments: &str| output(Command::new(root.join("bin/mergesink")).args(arguments.split(' ')).current_dir(root));
    fs::copy(project_root().join("examples/orders.csv"), root.join("orders.csv"))?;
    mergesink("write orders.csv --to orders --mode cdc --key id --op-column op")?;
    let rows = mergesink("read --from orders --format csv")?;
    ensure!(rows.lines().count() == 4 && rows.contains("1,Northwind,paid"), "{how} gives the wrong rows:\n{rows}");
    println!("passed: {how}");
    Ok(())
}

/// A new project with this one feature writes a row.
fn as_library(project: &Path, feature: &str, python: &Python) -> Result<()> {
    let manifest = format!(
        "[package]\nname = \"uses-{feature}\"\nedition = \"2024\"\n[dependencies]\n\
         mergesink = {{ version = \"{VERSION}\", default-features = false, features = [\"{feature}\"] }}\n\
         tokio = {{ version = \"1\", features = [\"macros\", \"rt-multi-thread\"] }}\n"
    );
    fs::create_dir_all(project.join("src"))?;
    fs::write(project.join("Cargo.toml"), manifest)?;
    fs::write(project.join("src/main.rs"), PROGRAM)?;
    let (server, url, kind) = match feature {
        "snowflake" => (Some(SNOWFLAKE.start(python)?), "", "an emulator"),
        "kinetica" => (Some(KINETICA.start(python)?), "", "a test double"),
        "jdbc" => (None, "sqlite:shop.db", "real SQLite"),
        "iceberg" => (None, "iceberg+sqlite:catalog.db?warehouse=lake&namespace=db", "a real table"),
        _ => (None, "lake", "a real table"),
    };
    let url = server.as_ref().and_then(Running::url).unwrap_or(url.into());
    check(cargo("run --quiet --").arg(url).current_dir(project))?;
    println!("passed: a project with the feature {feature}, on {kind}");
    Ok(())
}

fn wheel(folder: &Path, arguments: &Arguments, python: &Python) -> Result<()> {
    python.add("xtask/requirements.txt")?;
    let wheels = target_folder().join("wheels");
    let _ = fs::remove_dir_all(&wheels);
    check(
        python
            .module(if arguments.debug { "maturin build --out" } else { "maturin build --release --out" })
            .arg(&wheels),
    )?;
    let wheel = fs::read_dir(&wheels)?.next().context("maturin has built no wheel")??.path();
    let contents = output(python.module("zipfile --list").arg(&wheel))?;
    ensure!(contents.contains("libodbc"), "the wheel would need the system's ODBC driver manager");
    check(python.module("venv").arg(folder))?;
    check(Command::new(folder.join("bin/pip")).args(["install", "--quiet", "--no-index"]).arg(&wheel))?;
    from_python(folder, &format!("pip install {}", wheel.display()))?;

    let mut install = Command::new(folder.join("bin/pip"));
    install.args(["install", "--quiet", "--force-reinstall"]).arg(format!("git+file://{}", project_root().display()));
    if arguments.debug {
        install.env("MATURIN_PEP517_ARGS", "--profile dev");
    }
    check(install.current_dir(folder))?;
    from_python(folder, "pip install from git")
}

/// The installed package's command and its module each write a table.
fn from_python(environment: &Path, how: &str) -> Result<()> {
    const SCRIPT: &str =
        "import mergesink; assert mergesink.write([{'id': 1}], 'rows', mode='overwrite').inserted == 1";
    check(Command::new(environment.join("bin/python")).args(["-c", SCRIPT]).current_dir(environment))?;
    main_job(environment, how)
}
