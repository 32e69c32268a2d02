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
CREATE TABLE `mergesink_batches` (
  `table_name` varchar(128) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `batch_id` varchar(300) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `batch_number` bigint(20) NOT NULL,
  `write_id` varchar(32) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  PRIMARY KEY (`table_name`,`batch_id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `mergesink_batches` VALUES
('customers','nightly',7,'44b258208fda49ebaf980c052c5a870f'),
('orders','nightly',7,'44b258208fda49ebaf980c052c5a870f');
CREATE TABLE `orders` (
  `id` bigint(20) NOT NULL,
  `status` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `batch` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `orders` VALUES
(1,'paid','nightly'),
(2,'new','nightly');
