CREATE TABLE `customers` (
  `id` bigint(20) NOT NULL,
  `city` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `source` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `version_id` bigint(20) DEFAULT NULL,
  `valid_from` datetime(6) NOT NULL COMMENT 'UTC',
  `valid_to` datetime(6) DEFAULT NULL COMMENT 'UTC',
  `is_current` tinyint(1) DEFAULT NULL,
  `batch` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  PRIMARY KEY (`id`,`valid_from`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `customers` VALUES
(1,'Oslo','crm',1,'2026-01-01 00:00:00.000000',NULL,1,'nightly'),
(2,'Lima','crm',2,'2026-01-01 00:00:00.000000',NULL,1,'nightly');
CREATE TABLE `events` (
  `op` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `id` bigint(20) DEFAULT NULL,
  `status` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `events` VALUES
('i',3,'new'),
('i',1,'new');
CREATE TABLE `mergesink_batches` (
  `table_name` varchar(128) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `batch_id` varchar(300) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `batch_number` bigint(20) NOT NULL,
  `write_id` varchar(32) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  PRIMARY KEY (`table_name`,`batch_id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `mergesink_batches` VALUES
('customers','nightly',7,'5e0a3ed7bce0437a99a045af1593499d'),
('events','pipe',1,'42795180e11744cd8db8e72b84d60d02'),
('events','stream:inbox/1.csv',4611686112364096166,'f5152c5b357e4d4ab77518121f66a33b'),
('mergesink_batches','format',1,'-'),
('orders','nightly',7,'5e0a3ed7bce0437a99a045af1593499d');
CREATE TABLE `orders` (
  `id` bigint(20) NOT NULL,
  `status` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `batch` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `orders` VALUES
(1,'paid','nightly'),
(2,'new','nightly');
