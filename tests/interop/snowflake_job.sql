DESCRIBE TABLE "TESTS"."SHOP"."ORDERS";
SELECT TABLE_NAME, DATE_PART(EPOCH_MILLISECOND, CREATED)::VARCHAR FROM "TESTS".INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME IN (?, ?);
DESCRIBE TABLE "TESTS"."SHOP"."CUSTOMERS";
SELECT TABLE_NAME, DATE_PART(EPOCH_MILLISECOND, CREATED)::VARCHAR FROM "TESTS".INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME IN (?, ?);
SELECT TABLE_NAME, DATE_PART(EPOCH_MILLISECOND, CREATED)::VARCHAR FROM "TESTS".INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME IN (?, ?);
DESCRIBE TABLE "TESTS"."SHOP"."mergesink_batches";
DESCRIBE TABLE "TESTS"."SHOP"."CUSTOMERS";
SELECT t."ID"::VARCHAR, t."CITY", t."VALID_FROM"::VARCHAR, t."VALID_TO"::VARCHAR, t."IS_CURRENT"::VARCHAR FROM "TESTS"."SHOP"."CUSTOMERS" t;
SELECT TABLE_NAME, DATE_PART(EPOCH_MILLISECOND, CREATED)::VARCHAR FROM "TESTS".INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME IN (?, ?);
DESCRIBE TABLE "TESTS"."SHOP"."mergesink_batches";
CREATE TEMPORARY STAGE "TESTS"."SHOP"."MERGESINK_ID";
DESCRIBE TABLE "TESTS"."SHOP"."ORDERS";
SELECT POLICY_KIND, POLICY_NAME, REF_COLUMN_NAME FROM TABLE("TESTS".INFORMATION_SCHEMA.POLICY_REFERENCES(REF_ENTITY_NAME => '"TESTS"."SHOP"."ORDERS"', REF_ENTITY_DOMAIN => 'TABLE'));
EXPLAIN SELECT * FROM "TESTS"."SHOP"."ORDERS";
SELECT TABLE_NAME, DATE_PART(EPOCH_MILLISECOND, CREATED)::VARCHAR FROM "TESTS".INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME IN (?, ?);
CREATE TABLE "TESTS"."SHOP"."mergesink_record" ("table_id" VARCHAR(128) COLLATE '' NOT NULL, "entry" VARCHAR(40) COLLATE '' NOT NULL, "piece" NUMBER(38,0) NOT NULL, "contents" VARCHAR(4000) COLLATE '' NOT NULL, PRIMARY KEY ("table_id", "entry", "piece"));
DESCRIBE TABLE "TESTS"."SHOP"."mergesink_batches";
CREATE TABLE "TESTS"."SHOP"."mergesink_tables" ("table_id" VARCHAR(128) COLLATE '' NOT NULL, "table_name" VARCHAR(255) COLLATE '' NOT NULL, "table_identity" VARCHAR(100) COLLATE '' NOT NULL, PRIMARY KEY ("table_id"));
SELECT TABLE_NAME, DATE_PART(EPOCH_MILLISECOND, CREATED)::VARCHAR FROM "TESTS".INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME IN (?, ?);
DESCRIBE TABLE "TESTS"."SHOP"."mergesink_batches";
CREATE TABLE "TESTS"."SHOP"."mergesink_batches" ("table_name" VARCHAR(128) COLLATE '' NOT NULL, "batch_id" VARCHAR(300) COLLATE '' NOT NULL, "batch_number" NUMBER(38,0) NOT NULL, "write_id" VARCHAR(32) COLLATE '' NOT NULL, PRIMARY KEY ("table_name", "batch_id"));
INSERT INTO "TESTS"."SHOP"."mergesink_batches" ("batch_number", "write_id", "table_name", "batch_id") VALUES (2, '-', 'mergesink_batches', 'format');
SELECT IS_ICEBERG FROM "TESTS".INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?;
ALTER TABLE "TESTS"."SHOP"."ORDERS" ADD COLUMN "LOADED_BY" VARCHAR COLLATE '';
SELECT TABLE_NAME, DATE_PART(EPOCH_MILLISECOND, CREATED)::VARCHAR FROM "TESTS".INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME IN (?, ?);
SELECT "table_id", "table_name", "table_identity" FROM "TESTS"."SHOP"."mergesink_tables" WHERE "table_id" = ? OR "table_name" = ? OR "table_identity" = ? ORDER BY 1;
CREATE TEMPORARY TABLE "TESTS"."SHOP"."MERGESINK_ID_0" (shape NUMBER(18,0), n NUMBER(18,0), k NUMBER(18,0), c0 NUMBER(38,0), c1 NUMBER(38,0), c2 NUMBER(9,2), c3 VARCHAR(16777216) COLLATE '', c4 VARCHAR COLLATE '');
DESCRIBE TABLE "TESTS"."SHOP"."CUSTOMERS";
SELECT POLICY_KIND, POLICY_NAME, REF_COLUMN_NAME FROM TABLE("TESTS".INFORMATION_SCHEMA.POLICY_REFERENCES(REF_ENTITY_NAME => '"TESTS"."SHOP"."CUSTOMERS"', REF_ENTITY_DOMAIN => 'TABLE'));
EXPLAIN SELECT * FROM "TESTS"."SHOP"."CUSTOMERS";
SELECT TABLE_NAME, DATE_PART(EPOCH_MILLISECOND, CREATED)::VARCHAR FROM "TESTS".INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME IN (?, ?);
DESCRIBE TABLE "TESTS"."SHOP"."mergesink_batches";
SELECT "batch_number" FROM "TESTS"."SHOP"."mergesink_batches" WHERE "table_name" = 'mergesink_batches' AND "batch_id" = 'format' AND "batch_number" > 2;
SELECT IS_ICEBERG FROM "TESTS".INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?;
ALTER TABLE "TESTS"."SHOP"."CUSTOMERS" ADD COLUMN "LOADED_BY" VARCHAR COLLATE '';
SELECT TABLE_NAME, DATE_PART(EPOCH_MILLISECOND, CREATED)::VARCHAR FROM "TESTS".INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME IN (?, ?);
SELECT "table_id", "table_name", "table_identity" FROM "TESTS"."SHOP"."mergesink_tables" WHERE "table_id" = ? OR "table_name" = ? OR "table_identity" = ? ORDER BY 1;
CREATE TEMPORARY TABLE "TESTS"."SHOP"."MERGESINK_ID_1" (shape NUMBER(18,0), n NUMBER(18,0), k NUMBER(18,0), c0 NUMBER(38,0), c1 VARCHAR(16777216) COLLATE '', c2 DATE, c3 DATE, c4 BOOLEAN, c5 VARCHAR COLLATE '');
BEGIN;
UPDATE "TESTS"."SHOP"."mergesink_batches" SET "batch_number" = "batch_number" + 1, "write_id" = ? WHERE "table_name" = ? AND "batch_id" = ?;
ROLLBACK;
INSERT INTO "TESTS"."SHOP"."mergesink_batches" ("batch_number", "write_id", "table_name", "batch_id") SELECT CAST(? AS DECIMAL(19)), ?, ?, ? WHERE NOT EXISTS (SELECT 1 FROM "TESTS"."SHOP"."mergesink_batches" WHERE "table_name" = ? AND "batch_id" = ?);
BEGIN;
UPDATE "TESTS"."SHOP"."mergesink_batches" SET "batch_number" = "batch_number" + 1, "write_id" = ? WHERE "table_name" = ? AND "batch_id" = ?;
SELECT TABLE_NAME, DATE_PART(EPOCH_MILLISECOND, CREATED)::VARCHAR FROM "TESTS".INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME IN (?, ?);
SELECT "table_id", "table_name", "table_identity" FROM "TESTS"."SHOP"."mergesink_tables" WHERE "table_id" = ? OR "table_name" = ? OR "table_identity" = ? ORDER BY 1;
INSERT INTO "TESTS"."SHOP"."mergesink_tables" ("table_name", "table_identity", "table_id") VALUES (?, ?, ?);
SELECT "entry", "piece", "contents" FROM "TESTS"."SHOP"."mergesink_record" WHERE "table_id" = ? AND "entry" IN (?, ?, ?, ?, ?) ORDER BY 2;
SELECT TABLE_NAME, DATE_PART(EPOCH_MILLISECOND, CREATED)::VARCHAR FROM "TESTS".INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME IN (?, ?);
SELECT "table_id", "table_name", "table_identity" FROM "TESTS"."SHOP"."mergesink_tables" WHERE "table_id" = ? OR "table_name" = ? OR "table_identity" = ? ORDER BY 1;
INSERT INTO "TESTS"."SHOP"."mergesink_tables" ("table_name", "table_identity", "table_id") VALUES (?, ?, ?);
SELECT "entry", "piece", "contents" FROM "TESTS"."SHOP"."mergesink_record" WHERE "table_id" = ? AND "entry" IN (?, ?, ?, ?, ?) ORDER BY 2;
SELECT "batch_number", "write_id" FROM "TESTS"."SHOP"."mergesink_batches" WHERE "table_name" = ? AND "batch_id" = ? ORDER BY 1 DESC;
PUT 'file:///0.parquet' @TESTS.SHOP.MERGESINK_ID/MERGESINK_ID_0/0/ AUTO_COMPRESS = FALSE OVERWRITE = TRUE;
COPY INTO "TESTS"."SHOP"."MERGESINK_ID_0" (shape, n, k, c0, c1, c2, c4) FROM (SELECT $1:"shape"::NUMBER(18,0), $1:"n"::NUMBER(18,0), $1:"k"::NUMBER(18,0), $1:"c0"::NUMBER(38,0), $1:"c1"::NUMBER(38,0), $1:"c2"::NUMBER(9,2), $1:"c4"::VARCHAR FROM @TESTS.SHOP.MERGESINK_ID/MERGESINK_ID_0/0/) FILE_FORMAT = (TYPE = PARQUET USE_VECTORIZED_SCANNER = TRUE USE_LOGICAL_TYPE = TRUE BINARY_AS_TEXT = FALSE NULL_IF = ()) ON_ERROR = ABORT_STATEMENT;
SELECT "batch_number", "write_id" FROM "TESTS"."SHOP"."mergesink_batches" WHERE "table_name" = ? AND "batch_id" = ? ORDER BY 1 DESC;
PUT 'file:///0.parquet' @TESTS.SHOP.MERGESINK_ID/MERGESINK_ID_1/0/ AUTO_COMPRESS = FALSE OVERWRITE = TRUE;
COPY INTO "TESTS"."SHOP"."MERGESINK_ID_1" (shape, n, k, c0) FROM (SELECT $1:"shape"::NUMBER(18,0), $1:"n"::NUMBER(18,0), $1:"k"::NUMBER(18,0), $1:"c0"::NUMBER(38,0) FROM @TESTS.SHOP.MERGESINK_ID/MERGESINK_ID_1/0/) FILE_FORMAT = (TYPE = PARQUET USE_VECTORIZED_SCANNER = TRUE USE_LOGICAL_TYPE = TRUE BINARY_AS_TEXT = FALSE NULL_IF = ()) ON_ERROR = ABORT_STATEMENT;
SELECT t."CITY", t."LOADED_BY", t."VALID_FROM"::VARCHAR, t."VALID_TO"::VARCHAR, t."IS_CURRENT"::VARCHAR, (s.n - 0)::VARCHAR FROM "TESTS"."SHOP"."MERGESINK_ID_1" s, "TESTS"."SHOP"."CUSTOMERS" t WHERE s.shape = 0 AND t."ID" = s.c0 AND s.n >= 0;
PUT 'file:///0.parquet' @TESTS.SHOP.MERGESINK_ID/MERGESINK_ID_1/2/ AUTO_COMPRESS = FALSE OVERWRITE = TRUE;
COPY INTO "TESTS"."SHOP"."MERGESINK_ID_1" (shape, n, k, c0, c1, c2, c3, c4, c5) FROM (SELECT $1:"shape"::NUMBER(18,0), $1:"n"::NUMBER(18,0), $1:"k"::NUMBER(18,0), $1:"c0"::NUMBER(38,0), $1:"c1"::VARCHAR, $1:"c2"::DATE, $1:"c3"::DATE, $1:"c4"::BOOLEAN, $1:"c5"::VARCHAR FROM @TESTS.SHOP.MERGESINK_ID/MERGESINK_ID_1/2/) FILE_FORMAT = (TYPE = PARQUET USE_VECTORIZED_SCANNER = TRUE USE_LOGICAL_TYPE = TRUE BINARY_AS_TEXT = FALSE NULL_IF = ()) ON_ERROR = ABORT_STATEMENT;
SELECT "batch_number", "write_id" FROM "TESTS"."SHOP"."mergesink_batches" WHERE "table_name" = ? AND "batch_id" = ? ORDER BY 1 DESC;
INSERT INTO "TESTS"."SHOP"."mergesink_batches" ("batch_number", "write_id", "table_name", "batch_id") SELECT CAST(? AS DECIMAL(19)), ?, ?, ? WHERE NOT EXISTS (SELECT 1 FROM "TESTS"."SHOP"."mergesink_batches" WHERE "table_name" = ? AND "batch_id" = ?);
INSERT INTO "TESTS"."SHOP"."mergesink_batches" ("batch_number", "write_id", "table_name", "batch_id") SELECT CAST(? AS DECIMAL(19)), ?, ?, ? WHERE NOT EXISTS (SELECT 1 FROM "TESTS"."SHOP"."mergesink_batches" WHERE "table_name" = ? AND "batch_id" = ?);
MERGE INTO "TESTS"."SHOP"."CUSTOMERS" t USING (SELECT * FROM "TESTS"."SHOP"."MERGESINK_ID_1" s WHERE s.shape IN (1, 2)) s ON t."ID" = s.c0 AND t."VALID_FROM" = s.c2 AND s.shape IN (1)
  WHEN MATCHED AND s.shape = 1 THEN UPDATE SET "LOADED_BY" = s.c5, "VALID_TO" = s.c3, "IS_CURRENT" = s.c4
  WHEN NOT MATCHED AND s.shape = 2 THEN INSERT ("ID", "CITY", "LOADED_BY", "VALID_FROM", "VALID_TO", "IS_CURRENT") VALUES (s.c0, s.c1, s.c5, s.c2, s.c3, s.c4);
MERGE INTO "TESTS"."SHOP"."ORDERS" t USING (SELECT * FROM "TESTS"."SHOP"."MERGESINK_ID_0" s WHERE s.shape IN (0, 1, 2, 4) UNION ALL SELECT * FROM "TESTS"."SHOP"."MERGESINK_ID_0" s WHERE s.shape = 3 AND NOT EXISTS (SELECT 1 FROM "TESTS"."SHOP"."ORDERS" t WHERE t."ORDER_ID" = s.c0 AND t."CUSTOMER_ID" = s.c1)) s ON t."ORDER_ID" = s.c0 AND t."CUSTOMER_ID" = s.c1 AND s.shape IN (0, 1, 2)
  WHEN MATCHED AND s.shape IN (0) THEN DELETE
  WHEN MATCHED AND s.shape = 1 THEN UPDATE SET "TOTAL" = s.c2, "LOADED_BY" = s.c4
  WHEN MATCHED AND s.shape = 2 THEN UPDATE SET "TOTAL" = s.c2, "LOADED_BY" = s.c4
  WHEN NOT MATCHED AND s.shape = 2 THEN INSERT ("ORDER_ID", "CUSTOMER_ID", "TOTAL", "LOADED_BY") VALUES (s.c0, s.c1, s.c2, s.c4)
  WHEN NOT MATCHED AND s.shape = 3 THEN INSERT ("ORDER_ID", "CUSTOMER_ID", "TOTAL", "LOADED_BY") VALUES (s.c0, s.c1, s.c2, s.c4)
  WHEN NOT MATCHED AND s.shape = 4 THEN INSERT ("ORDER_ID", "CUSTOMER_ID", "TOTAL", "LOADED_BY") VALUES (s.c0, s.c1, s.c2, s.c4);
DELETE FROM "TESTS"."SHOP"."mergesink_record" WHERE ("table_id" = ? AND "entry" IN (?, ?, ?, ?, ?)) OR ("table_id" = ? AND "entry" >= ? AND "entry" < ?) OR ("table_id" = ? AND "entry" >= ? AND "entry" < ?);
INSERT INTO "TESTS"."SHOP"."mergesink_record" ("table_id", "entry", "piece", "contents") VALUES (?, ?, 0, ?), (?, ?, 0, ?), (?, ?, 0, ?), (?, ?, 0, ?), (?, ?, 0, ?);
DELETE FROM "TESTS"."SHOP"."mergesink_record" WHERE ("table_id" = ? AND "entry" IN (?, ?, ?, ?, ?, ?)) OR ("table_id" = ? AND "entry" >= ? AND "entry" < ?) OR ("table_id" = ? AND "entry" >= ? AND "entry" < ?);
INSERT INTO "TESTS"."SHOP"."mergesink_record" ("table_id", "entry", "piece", "contents") VALUES (?, ?, 0, ?), (?, ?, 0, ?), (?, ?, 0, ?), (?, ?, 0, ?), (?, ?, 0, ?), (?, ?, 0, ?);
SELECT "batch_number", "write_id" FROM "TESTS"."SHOP"."mergesink_batches" WHERE "table_name" = ? AND "batch_id" = ? ORDER BY 1 DESC;
COMMIT;
