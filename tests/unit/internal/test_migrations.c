/* Applying migrations, and checking a catalog's schema. */
#include "catalog/checksum.h"
#include "catalog/migrations.h"
#include "suites.h"

/* Step 2 fails unless step 1 has run, and step 1 fails if it runs twice. */
#define FIRST_SCRIPT "CREATE TABLE steps (digits INTEGER); INSERT INTO steps VALUES (1);"
#define SECOND_SCRIPT "UPDATE steps SET digits = 10 * digits + 2;"

static const migration two_steps[] = {{.script = FIRST_SCRIPT}, {.script = SECOND_SCRIPT}};

static void execute_script(sqlite3 *database, const char *sql) {
    CU_ASSERT_FATAL(sqlite3_exec(database, sql, nullptr, nullptr, nullptr) == SQLITE_OK);
}

static int64_t query_integer(sqlite3 *database, const char *sql) {
    sqlite3_stmt *statement;
    CU_ASSERT_FATAL(sqlite3_prepare_v2(database, sql, -1, &statement, nullptr) == SQLITE_OK);
    CU_ASSERT_EQUAL(sqlite3_step(statement), SQLITE_ROW);
    int64_t value = sqlite3_column_int64(statement, 0);
    sqlite3_finalize(statement);
    return value;
}

/* Returns an in-memory database within a write transaction, after migrating it to `version`. */
static sqlite3 *create_database(const migration *migrations, int version) {
    sqlite3 *database;
    CU_ASSERT_FATAL(sqlite3_open(":memory:", &database) == SQLITE_OK);
    CU_ASSERT_EQUAL(checksum_register(database), SQLITE_OK);
    execute_script(database, "BEGIN IMMEDIATE");
    CU_ASSERT_EQUAL(apply_migrations(database, migrations, version), SQLITE_OK);
    return database;
}

static void assert_migrated(sqlite3 *database, int expected_version, int64_t expected_digits) {
    CU_ASSERT_EQUAL(query_integer(database, "PRAGMA user_version"), expected_version);
    CU_ASSERT_EQUAL(query_integer(database, "PRAGMA application_id"), CATALOG_APPLICATION_ID);
    CU_ASSERT_EQUAL(query_integer(database, "SELECT digits FROM steps"), expected_digits);
}

static void test_steps_run_in_order() {
    sqlite3 *database = create_database(two_steps, 2);
    assert_migrated(database, 2, 12);
    sqlite3_close(database);
}

static void test_only_missing_steps_run() {
    static const int target_versions[] = {2, 2, 1};
    sqlite3 *database = create_database(two_steps, 1);
    assert_migrated(database, 1, 1);
    for (size_t i = 0; i < COUNT_OF(target_versions); i++) {
        CU_ASSERT_EQUAL(apply_migrations(database, two_steps, target_versions[i]), SQLITE_OK);
        assert_migrated(database, 2, 12);
    }
    sqlite3_close(database);
}

static void test_failed_step_rolls_back_with_the_transaction() {
    static const migration failing_steps[] = {{.script = FIRST_SCRIPT},
                                              {.script = SECOND_SCRIPT "DROP TABLE absent;"}};
    for (int initial_version = 0; initial_version < 2; initial_version++) {
        sqlite3 *database = create_database(two_steps, initial_version);
        execute_script(database, "COMMIT; BEGIN IMMEDIATE");
        CU_ASSERT_EQUAL(apply_migrations(database, failing_steps, 2), SQLITE_ERROR);
        CU_ASSERT_EQUAL(query_integer(database, "PRAGMA user_version"), 1);
        execute_script(database, "ROLLBACK; BEGIN IMMEDIATE");
        CU_ASSERT_EQUAL(query_integer(database, "PRAGMA user_version"), initial_version);
        CU_ASSERT_EQUAL(apply_migrations(database, two_steps, 2), SQLITE_OK);
        assert_migrated(database, 2, 12);
        sqlite3_close(database);
    }
}

static void test_each_version_has_its_expected_schema() {
    for (int version = 1; version <= CATALOG_VERSION; version++) {
        sqlite3 *database = create_database(catalog_migrations, version);
        CU_ASSERT_EQUAL(check_schema(database), SQLITE_OK);
        execute_script(database, "ANALYZE"); /* adds the table sqlite_stat1 */
        CU_ASSERT_EQUAL(check_schema(database), SQLITE_OK);
        sqlite3_close(database);
    }
}

static void test_altered_schema_is_corrupt() {
    static const char *const alterations[] = {
        "ALTER TABLE labels ADD COLUMN extra",
        "CREATE TABLE extra (id)",
        "DROP TABLE spans",
        "DROP INDEX pairs_by_b",
        "PRAGMA user_version = 0",
        "PRAGMA user_version = 1000",
    };
    for (size_t i = 0; i < COUNT_OF(alterations); i++) {
        sqlite3 *database = create_database(catalog_migrations, CATALOG_VERSION);
        execute_script(database, alterations[i]);
        CU_ASSERT_EQUAL(check_schema(database), SQLITE_CORRUPT);
        sqlite3_close(database);
    }
}

static void test_database_without_tables_is_corrupt() {
    sqlite3 *database = create_database(catalog_migrations, 0);
    CU_ASSERT_EQUAL(check_schema(database), SQLITE_CORRUPT);
    execute_script(database, "PRAGMA user_version = 1");
    CU_ASSERT_EQUAL(check_schema(database), SQLITE_CORRUPT);
    sqlite3_close(database);
}

CU_TestInfo migration_tests[] = {
    {"steps run in order", test_steps_run_in_order},
    {"only the missing steps run", test_only_missing_steps_run},
    {"a failed step rolls back", test_failed_step_rolls_back_with_the_transaction},
    {"each version has its expected schema", test_each_version_has_its_expected_schema},
    {"an altered schema is corrupt", test_altered_schema_is_corrupt},
    {"a database without tables is corrupt", test_database_without_tables_is_corrupt},
    CU_TEST_INFO_NULL,
};
