#include "../unit.h"
#include "runtime/disk.h"
#include "runtime/disk_pace.h"

static void with_ample_room_the_settings_hold(void **state)
{
    (void)state;
    assert_int_equal(disk_pace_for((DiskRate){ .mibps = 2048 }, GIB).mibps, 2048);
    assert_int_equal(disk_pace_for((DiskRate){ 0 }, GIB).mibps, 0);
}

static void the_room_lasts_two_seconds_and_no_setting_is_passed(void **state)
{
    (void)state;
    for (uint64_t round = 0, seed = 1; round < 10000; round++) {
        DiskRate limit = { .mibps = round % 3 ? (int64_t)seeded_below(&seed, 600) : 0, .iops = 7 };
        int64_t room = (int64_t)seeded_below(&seed, (size_t)GIB >> round % 12);
        DiskRate pace = disk_pace_for(limit, room);

        assert_int_equal(pace.is_stalled, room < DISK_LEAST_ROOM);
        assert_int_equal(pace.iops, limit.iops);
        assert_in_range(pace.mibps, 1, limit.mibps ? limit.mibps : INT32_MAX);
        assert_true(pace.is_stalled || 2 * pace.mibps * MIB <= room);
        assert_true(pace.mibps == limit.mibps || 4 * pace.mibps * MIB > room);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(with_ample_room_the_settings_hold),
        cmocka_unit_test(the_room_lasts_two_seconds_and_no_setting_is_passed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
