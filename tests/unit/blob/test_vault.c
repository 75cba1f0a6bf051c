/* Two nodes, each with a built-in template of its own, and with files in place of machines. */
#include "bucket.h"
#include "runtime/disk.h"
#include "sandbox/templates/inside.h"
#include "sandbox/vault/inside.h"
#include "template/catalog.h"

typedef struct {
    Service service;
    Runtime runtime;
    TemplateCatalog catalog;
    Release seed;
} Node;

/* Their threads last as long as the process. */
static Node nodes[2];
static Service *const here = &nodes[0].service;
static Service *const there = &nodes[1].service;
static uint64_t seed = 1;

static int64_t durable_at(Service *service, Id id)
{
    AUTO_JSON json_t *found = blob_find(service->vault->store, id.text, NULL);
    return json_get_int(found, "stored_at");
}

static void open_node(Node *node, const char *digest)
{
    BlobConfig config = bucket_config();
    Service *service = &node->service;
    int data = fresh_dir();

    write_noise(data, "seed", &seed, 0, 100 * KIB);
    json_t *manifest = json_pack("{ss ss ss}", "name", "seed", "digest", digest, "user", "someone");
    node->seed.template =
        (Template){ .image = file_open(data, "seed", O_RDONLY, NULL), .manifest = manifest };
    text_copy(node->seed.template.digest, DIGEST_HEX_SIZE, digest);
    node->catalog = (TemplateCatalog){ .releases = &node->seed, .added = json_object() };
    node->runtime = (Runtime){ .config = { .catalog = &node->catalog, .disks_dir = fresh_dir() },
                               .snapshots_dir = fresh_dir(),
                               .machines_dir = fresh_dir() };
    *service = (Service){ .db = scratch.url ? scratch_connect() : scratch.db,
                          .runtime = &node->runtime,
                          .data_dir = data,
                          .journals_dir = fresh_dir(),
                          .node_id = id_new(),
                          .pin_lock = PTHREAD_MUTEX_INITIALIZER,
                          .snapshot_pins = json_object() };
    assert_works(records_migrate(service->db, err) && vault_open(service, &config, err) &&
                 library_open(service, err) && (service->shapes = shapes_open(service, err)));
}

static int open_nodes(void **state)
{
    scratch_open(state);
    open_node(&nodes[0], digest_of(bytes_of_text("here")).hex);
    open_node(&nodes[1], digest_of(bytes_of_text("there")).hex);
    return 0;
}

static int stop_nodes(void **state)
{
    (void)state;
    here->stopping = there->stopping = true;
    return !tree_remove(AT_FDCWD, scratch.path, NULL);
}

/* As an earlier version did, with the template's digest only in the document. */
static bool save_row(const SandboxRecord *record, Error **err)
{
    AUTO_JSON json_t *doc = members_to_json(sandbox_members, record);

    return db_run(scratch.db, err, "DELETE FROM sandboxes WHERE id = ?", DB_ID(record->id)) &&
           db_run(scratch.db, err,
                  "INSERT INTO sandboxes (id, org_id, deleted_at, doc) VALUES (?, ?, ?, ?)",
                  DB_ID(record->id), DB_ID(record->org_id), DB_INT(record->deleted_at),
                  DB_JSON(doc));
}

static Id make_disk(void)
{
    Id id = id_new();

    write_noise(here->runtime->config.disks_dir, id.text, &seed, GIB, 50 * KIB);
    return id;
}

/* It links the memory file of `sibling`, if that is set. */
static Id make_snapshot(Id sibling)
{
    AUTO_SNAPSHOT Snapshot snapshot = { .id = make_disk(), .has_memory = true };
    AUTO_CLOSE int dir = dir_make(here->runtime->snapshots_dir, snapshot.id.text, 0700, NULL);
    AUTO_FREE char *shared = snapshot_path(sibling, SNAPSHOT_MEMORY);

    if (id_is_set(sibling))
        assert_int_equal(linkat(here->runtime->snapshots_dir, shared, dir, SNAPSHOT_MEMORY, 0), 0);
    else
        write_noise(dir, SNAPSHOT_MEMORY, &seed, MIB, MIB);
    assert_works(file_replace(dir, SNAPSHOT_DEVICES, bytes_of_text("state"), 0600, err));
    snapshot.devices_checksum = xstrdup(checksum_of(bytes_of_text("state")).text);
    snapshot.hardware.memory_checksum = xstrdup(checksum_at(dir, SNAPSHOT_MEMORY).text);
    snapshot.hardware.template_digest = xstrdup(nodes[0].seed.template.digest);
    assert_works(snapshot_seal(here->runtime, &snapshot, err));
    return snapshot.id;
}

static ino_t verify_there(Id id)
{
    AUTO_SNAPSHOT Snapshot snapshot = { 0 };
    AUTO_FREE char *path = snapshot_path(id, SNAPSHOT_MEMORY);
    struct stat status;

    assert_works(snapshot_open(there->runtime, id, &snapshot, err) &&
                 snapshot_verify(there->runtime, &snapshot, err));
    assert_int_equal(fstatat(there->runtime->snapshots_dir, path, &status, 0), 0);
    return status.st_ino;
}

static size_t count_names(int dir)
{
    AUTO_NAMES char **names = dir_list(dir, ".", NULL);
    size_t count = 0;

    while (names[count])
        count++;
    return count;
}

static BlobCounts counts(const Service *service)
{
    return blob_counts(service->vault->store);
}

static void assert_same_image(const Template *wanted)
{
    AUTO_CLOSE int image = -1;
    Checksum checksums[2];

    assert_works((image = template_open_image(&nodes[1].catalog, wanted->digest, err)) >= 0 &&
                 sparse_checksum(image, &checksums[0], err) &&
                 sparse_checksum(wanted->image, &checksums[1], err));
    assert_string_equal(checksums[0].text, checksums[1].text);
}

static void assert_nothing_is_left(void)
{
    library_free_unused(here);
    library_free_unused(there);
    collect_later(here->vault->store);
    assert_int_equal(count_objects(here->vault->store), 0);
    assert_int_equal(scratch_count("templates") + scratch_count("template_claims"), 0);
    assert_int_equal(count_names(here->library->images_dir), 0);
    assert_int_equal(count_names(there->library->images_dir), 0);
}

static void *fetch_there(void *id)
{
    return vault_fetch_snapshot(there, *(const Id *)id, NULL) ? id : NULL;
}

static void snapshots_move_with_one_memory_file_and_their_template(void **state)
{
    (void)state;
    Id first_id = make_snapshot((Id){ 0 });
    Id ids[] = { first_id, make_snapshot(first_id) };
    pthread_t threads[6];
    void *result;

    assert_fails(vault_fetch_snapshot(there, ids[0], err), ERR_NOT_FOUND);
    assert_int_equal(durable_at(there, ids[0]), 0);
    assert_works(vault_store_snapshot(here, ids[0], err));
    BlobCounts first = counts(here);
    assert_works(vault_store_snapshot(here, ids[1], err) &&
                 vault_store_snapshot(here, ids[1], err));
    assert_in_range(counts(here).sent_bytes - first.sent_bytes, 50 * KIB, 60 * KIB);
    assert_int_equal(counts(here).reused_bytes, first.reused_bytes);
    assert_true(durable_at(there, ids[0]) > 0);
    collect_later(here->vault->store);

    int64_t fetched = counts(there).fetched_bytes;
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_works(thread_start("fetch", fetch_there, &ids[i % 2], &threads[i], err));
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_true(pthread_join(threads[i], &result) == 0 && result);
    assert_in_range(counts(there).fetched_bytes - fetched, MIB + 200 * KIB, MIB + 250 * KIB);
    assert_int_equal(verify_there(ids[0]), verify_there(ids[1]));
    assert_int_equal(count_names(there->runtime->snapshots_dir), 2);
    assert_int_equal(count_names(there->runtime->config.disks_dir), 2);
    assert_same_image(&nodes[0].seed.template);
    assert_string_equal(
        template_by_digest(&nodes[1].catalog, nodes[0].seed.template.digest, NULL)->user,
        "someone");

    vault_drop(there, ids[0]);
    vault_drop(there, ids[1]);
    assert_fails(vault_store_snapshot(here, ids[0], err), ERR_NOT_FOUND);
    assert_nothing_is_left();
}

static void a_failed_fetch_leaves_no_part_of_a_snapshot(void **state)
{
    (void)state;
    Id id = make_snapshot((Id){ 0 });
    size_t count = count_names(there->runtime->snapshots_dir);

    assert_works(vault_store_snapshot(here, id, err));
    AUTO_JSON json_t *row =
        db_row(scratch.db, NULL, "SELECT manifest FROM blob_bundles WHERE name LIKE 'memory/%'");
    ObjectName name;
    assert_true(object_name_parse(json_get_text(row, "manifest"), &name));
    assert_works(object_delete(here->vault->store, &name, err));
    assert_fails(vault_fetch_snapshot(there, id, err), ERR_PRECONDITION);
    assert_int_equal(count_names(there->runtime->snapshots_dir), count);
    assert_int_equal(count_names(there->runtime->config.disks_dir), count);
    vault_drop(here, id);
    assert_nothing_is_left();
}

static void a_disk_moves_and_its_drop_outlasts_an_outage(void **state)
{
    (void)state;
    Id id = make_disk();

    assert_fails(vault_store_disk(here, id_new(), NULL, err), ERR_NOT_FOUND);
    assert_works(vault_store_disk(here, id, nodes[0].seed.template.digest, err) &&
                 vault_fetch_disk(there, id, err));
    Checksum checksums[] = { checksum_at(here->runtime->config.disks_dir, id.text),
                             checksum_at(there->runtime->config.disks_dir, id.text) };
    assert_string_equal(checksums[0].text, checksums[1].text);

    assert_works(db_run(scratch.db, err, "ALTER TABLE blob_tombstones RENAME TO hidden"));
    vault_drop(there, id);
    assert_true(durable_at(here, id) > 0);
    assert_works(db_run(scratch.db, err, "ALTER TABLE hidden RENAME TO blob_tombstones"));
    assert_eventually(!durable_at(here, id) && !count_names(there->vault->drops_dir));
    assert_nothing_is_left();
}

static void journals_replace_the_earlier_ones_until_the_sandbox_is_deleted(void **state)
{
    (void)state;
    SandboxRecord record = { .id = id_new(), .org_id = id_new(), .state = SANDBOX_SUSPENDED };
    Id id = record.id;
    AUTO_CLOSE int dir = dir_make(here->journals_dir, id.text, 0700, NULL);

    write_noise(dir, "old", &seed, 0, 100);
    assert_works(save_row(&record, err) && vault_store_journals(here, id, err) &&
                 tree_remove(dir, "old", err));
    write_noise(dir, "trimmed", &seed, 0, 32);
    write_noise(dir, "trimmed", &seed, 10 * MIB, 9999);
    assert_works(vault_store_journals(here, id, err) && vault_store_journals(there, id, err) &&
                 vault_fetch_journals(there, id, err));
    AUTO_CLOSE int copy = file_open(there->journals_dir, id.text, O_RDONLY, NULL);
    assert_same_files(dir, copy);

    record.state = SANDBOX_DELETING;
    assert_works(save_row(&record, err));
    vault_drop(here, id);
    assert_fails(vault_store_journals(here, id, err), ERR_NOT_FOUND);
    assert_nothing_is_left();
}

static const Template *import(Service *service)
{
    AUTO_JSON json_t *manifest = json_pack("{s{ss}}", "config", "user", "builder");
    const Template *template;
    Id name;
    AUTO_CLOSE int file = library_make_file(service, &name, NULL);

    write_noise(service->library->images_dir, name.text, &seed, 0, 300 * KIB);
    assert_works(template = library_add_image(service, file, name, manifest, err));
    return template;
}

static void a_template_is_fetched_at_its_first_use_and_kept_while_any_node_needs_it(void **state)
{
    (void)state;
    const Template *built = import(here);
    SandboxRecord user = { .id = id_new(), .org_id = id_new() };
    AUTO_FREE char *digest = user.template_digest = xstrdup(built->digest);

    /* Only the node that built it knows that it is wanted. */
    library_free_unused(there);
    collect_later(there->vault->store);
    int64_t fetched = counts(there).fetched_bytes;
    const Template *known = library_hold(there, digest, NULL);
    assert_string_equal(known->user, "builder");
    assert_int_equal(library_image_size(known), 300 * KIB);
    assert_int_equal(counts(there).fetched_bytes, fetched);
    AUTO_JSON json_t *before = library_local_digests(there);
    assert_int_equal(json_array_size(before), 1);

    assert_same_image(built);
    AUTO_JSON json_t *after = library_local_digests(there);
    assert_string_equal(json_string_value(json_array_get(after, 1)), digest);
    library_release(here, built);
    assert_int_equal(library_free_unused(here), 300 * KIB);
    assert_int_equal(scratch_count("templates"), 1);

    assert_works(save_row(&user, err));
    library_release(there, known);
    assert_int_equal(library_free_unused(there), 0);
    collect_later(here->vault->store);
    assert_works(template_fetch(&nodes[0].catalog, digest, err));
    user.deleted_at = 1;
    assert_works(save_row(&user, err));
    assert_nothing_is_left();
    assert_fails(library_hold(there, digest, err), ERR_PRECONDITION);
}

static void a_derived_template_brings_the_built_in_image_of_its_node(void **state)
{
    (void)state;
    AUTO_JSON json_t *manifest = json_pack("{s{ss}}", "config", "user", "root");
    const Template *derived;

    assert_works(derived = library_derive(here, &nodes[0].seed.template, manifest, err));
    library_free_unused(here);
    collect_later(here->vault->store);
    assert_same_image(derived);
    library_release(here, derived);
    assert_nothing_is_left();
}

static void a_copy_goes_when_another_node_removes_the_tag(void **state)
{
    (void)state;
    const TemplateReference tag = { "name", .tag = "latest" };
    const Template *built = import(here);
    Id org_id = id_new();

    if (!scratch.url)
        skip();
    assert_works(library_tag(here, org_id, &tag, built, err));
    tag_pools_update(there);
    assert_same_image(built);
    library_release(here, built);
    assert_works(templates_remove(here, org_id, &tag, err));
    assert_eventually(!count_names(there->library->images_dir) && !scratch_count("templates"));
}

static void a_single_host_stores_the_templates_that_it_uses(void **state)
{
    (void)state;
    SandboxRecord user = { .id = id_new(),
                           .org_id = id_new(),
                           .template_digest = nodes[0].seed.template.digest };
    /* The thread that follows removals may still be using it. */
    pthread_mutex_lock(&here->library->lock);
    Vault *vault = TAKE(here->vault);
    pthread_mutex_unlock(&here->library->lock);
    const Template *built = import(here);

    here->vault = vault;
    assert_works(save_row(&user, err));
    assert_fails(template_fetch(&nodes[1].catalog, built->digest, err), ERR_NOT_FOUND);
    assert_works(library_store_all(here, err));
    collect_later(vault->store);
    assert_same_image(built);
    assert_same_image(&nodes[0].seed.template);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(snapshots_move_with_one_memory_file_and_their_template),
        cmocka_unit_test(a_failed_fetch_leaves_no_part_of_a_snapshot),
        cmocka_unit_test(a_disk_moves_and_its_drop_outlasts_an_outage),
        cmocka_unit_test(journals_replace_the_earlier_ones_until_the_sandbox_is_deleted),
        cmocka_unit_test(a_template_is_fetched_at_its_first_use_and_kept_while_any_node_needs_it),
        cmocka_unit_test(a_derived_template_brings_the_built_in_image_of_its_node),
        cmocka_unit_test(a_copy_goes_when_another_node_removes_the_tag),
        cmocka_unit_test(a_single_host_stores_the_templates_that_it_uses),
    };
    return cmocka_run_group_tests(tests, open_nodes, stop_nodes);
}
