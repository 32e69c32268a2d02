CREATE TABLE customers (
    id bigint NOT NULL,
    city text,
    source text,
    version_id bigint,
    valid_from timestamp with time zone NOT NULL,
    valid_to timestamp with time zone,
    is_current boolean,
    batch text
);
CREATE TABLE events (
    op text,
    id bigint,
    status text
);
CREATE TABLE mergesink_batches (
    table_name character varying(128) NOT NULL,
    batch_id character varying(300) NOT NULL,
    batch_number bigint NOT NULL,
    write_id character varying(32) NOT NULL
);
CREATE TABLE orders (
    id bigint NOT NULL,
    status text,
    batch text
);
INSERT INTO customers VALUES (1, 'Oslo', 'crm', 1, '2026-01-01 05:30:00+05:30', NULL, true, 'nightly');
INSERT INTO customers VALUES (2, 'Lima', 'crm', 2, '2026-01-01 05:30:00+05:30', NULL, true, 'nightly');
INSERT INTO events VALUES ('i', 3, 'new');
INSERT INTO events VALUES ('i', 1, 'new');
INSERT INTO mergesink_batches VALUES ('mergesink_batches', 'format', 1, '-');
INSERT INTO mergesink_batches VALUES ('orders', 'nightly', 7, '6628e33c96474b6a92effe03cf895134');
INSERT INTO mergesink_batches VALUES ('customers', 'nightly', 7, '6628e33c96474b6a92effe03cf895134');
INSERT INTO mergesink_batches VALUES ('events', 'stream:inbox/1.csv', 4611686112364096166, 'feaedad72c6144c3acc2eb4eb94e92a4');
INSERT INTO mergesink_batches VALUES ('events', 'pipe', 1, '7c15c17e110a4b56937fbd19d4dd5728');
INSERT INTO orders VALUES (1, 'paid', 'nightly');
INSERT INTO orders VALUES (2, 'new', 'nightly');
ALTER TABLE ONLY customers
    ADD CONSTRAINT customers_pkey PRIMARY KEY (id, valid_from);
ALTER TABLE ONLY mergesink_batches
    ADD CONSTRAINT mergesink_batches_pkey PRIMARY KEY (table_name, batch_id);
ALTER TABLE ONLY orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);
