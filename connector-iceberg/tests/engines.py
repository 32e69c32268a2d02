"""DuckDB and real Spark as readers and writers of Iceberg tables. Each runs in a Python environment of its own.

As a program it is the engine's side: it answers each line of JSON with another.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

INTERPRETERS = {"duckdb": "MERGESINK_TEST_DUCKDB", "spark": "MERGESINK_TEST_ENGINES"}


def spark_environment(python):
    """A session with Sail leaves a variable in this process that would have real Spark look for a server too."""
    inherited = {name: value for name, value in os.environ.items() if name != "SPARK_CONNECT_MODE_ENABLED"}
    return inherited | {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": python}


class Engine:
    def __init__(self, kind):
        self.folder = tempfile.TemporaryDirectory()
        python = os.environ[INTERPRETERS[kind]]
        self.process = subprocess.Popen(
            [python, __file__, kind, self.folder.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=self.folder.name,
            env=spark_environment(python),
        )

    def ask(self, **request):
        """The rows of a `query`, which may read the table of a `metadata` file as `t`. A `command` has none."""
        import pyarrow.parquet as pq

        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer = json.loads(next(line for line in self.process.stdout if line.startswith("{")))
        if "error" in answer:
            raise RuntimeError(answer["error"][:2000])
        return answer["file"] and pq.ParquetFile(answer["file"]).read()

    def close(self):
        self.process.communicate()
        self.folder.cleanup()


def duckdb_connection():
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name in ["avro", "httpfs", "iceberg"]:
        connection.load_extension(str(next(Path(sys.prefix).rglob(f"{name}.duckdb_extension"))))
    return connection.execute("SET TimeZone = 'UTC'")


def serve_duckdb(folder):
    connection, file = duckdb_connection(), folder / "rows.parquet"

    def answer(command=None, query=None, metadata=None):
        if metadata:
            literal = metadata.removeprefix("file://").replace("'", "''")
            connection.execute(f"CREATE OR REPLACE VIEW t AS FROM iceberg_scan('{literal}')")
        connection.execute(command or f"COPY ({query}) TO '{file}'")
        return query and str(file)

    return answer


def shaded_jackson(jars, target):
    """Spark's Jackson under the names that Iceberg's jar expects. Its package leaves its own copy out."""
    prefixes = {
        "com/fasterxml/jackson": "org/apache/iceberg/shaded/",
        "com.fasterxml.jackson": "org.apache.iceberg.shaded.",
    }

    def renamed(text):
        for name, prefix in prefixes.items():
            text = text.replace(name.encode(), (prefix + name).encode())
        return text

    def with_new_names(code):
        # The bytes that follow each kind of constant's tag. Texts, whose tag is 1, say so themselves.
        sizes = {
            3: 4,
            4: 4,
            5: 8,
            6: 8,
            7: 2,
            8: 2,
            9: 4,
            10: 4,
            11: 4,
            12: 4,
            15: 3,
            16: 2,
            17: 4,
            18: 4,
            19: 2,
            20: 2,
        }
        pieces, at, left = [code[:10]], 10, int.from_bytes(code[8:10]) - 1
        while left > 0:
            tag = code[at]
            end = at + (3 + int.from_bytes(code[at + 1 : at + 3]) if tag == 1 else 1 + sizes[tag])
            text = renamed(code[at + 3 : end])
            pieces.append(b"\1" + len(text).to_bytes(2) + text if tag == 1 else code[at:end])
            at, left = end, left - (2 if tag in (5, 6) else 1)
        return b"".join(pieces) + code[at:]

    with zipfile.ZipFile(target, "w") as shaded:
        for part in ["core", "databind", "annotations"]:
            with zipfile.ZipFile(next(jars.glob(f"jackson-{part}-2*.jar"))) as jar:
                for name in (name for name in jar.namelist() if name.startswith("com/") and name.endswith(".class")):
                    shaded.writestr(renamed(name.encode()).decode(), with_new_names(jar.read(name)))
    return target


def serve_spark(folder):
    """Its catalog is Hadoop's, in which a table is known by its folder."""
    import pyspark
    from pyspark.sql import SparkSession

    runtime = next(Path(sys.prefix).rglob("iceberg-spark-runtime-3.5_2.12-*.jar"))
    jackson = shaded_jackson(Path(pyspark.__file__).with_name("jars"), folder / "jackson.jar")
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraClassPath": f"{runtime}:{jackson}",
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalog.default_iceberg": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.default_iceberg.type": "hadoop",
        "spark.sql.catalog.default_iceberg.warehouse": str(folder / "lake"),
        "spark.sql.catalog.default_iceberg.cache-enabled": "false",
        "spark.sql.defaultCatalog": "default_iceberg",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
        "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
    }
    spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    spark.sparkContext.setLogLevel("OFF")

    def answer(command=None, query=None, metadata=None):
        if metadata:
            spark.read.format("iceberg").load(metadata).createOrReplaceTempView("t")
        if command:
            spark.sql(command).collect()
            return None
        shutil.rmtree(folder / "rows", ignore_errors=True)
        spark.sql(query).coalesce(1).write.parquet(str(folder / "rows"))
        return str(next((folder / "rows").glob("*.parquet")))

    return answer


if __name__ == "__main__":
    answer = {"duckdb": serve_duckdb, "spark": serve_spark}[sys.argv[1]](Path(sys.argv[2]))
    for line in sys.stdin:
        try:
            reply = {"file": answer(**json.loads(line))}
        except Exception as error:
            reply = {"error": f"{sys.argv[1]}: {error}"}
        print(json.dumps(reply), flush=True)
