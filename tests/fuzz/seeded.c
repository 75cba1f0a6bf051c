#include "../unit/unit.h"
#include "target.h"

enum { CASES = 60000, EDITS_MAX = 4 };

static void edit(Buffer *text, uint64_t *seed)
{
    static const uint8_t telling[] = {
        0, 1, '\r', '\n', ' ', ':', '.', '/', '@', 63, 64, 0xc0, 0xff
    };
    size_t at = seeded_below(seed, text->len + 1);
    size_t span = seeded_below(seed, MIN_OF(text->len - at, 24U) + 1);
    uint8_t byte = seeded_below(seed, 2) ? telling[seeded_below(seed, sizeof telling)]
                                         : (uint8_t)seeded_next(seed);
    size_t kind = seeded_below(seed, 5);
    Buffer edited = { 0 };

    /* A byte replaced or added, or a span repeated or dropped. */
    buffer_add(&edited, text->data, at + (kind == 3 ? span : 0));
    if (kind < 3)
        buffer_add(&edited, &byte, 1);
    at += kind < 2 ? MIN_OF(span, 1U) : kind == 4 ? span : 0;
    buffer_add(&edited, text->data + at, text->len - at);
    buffer_free(text);
    *text = edited;
}

static void mutations_of_the_samples_break_no_rule(void **state)
{
    uint64_t seed = 6;
    size_t samples = 0;
    size_t accepted = 0;

    (void)state;
    do
        assert_true(target_run(target_samples[samples]));
    while (target_samples[++samples].len);
    for (size_t i = 0; i < CASES; i++) {
        AUTO_BUFFER Buffer text = { 0 };
        buffer_add(&text, target_samples[i % samples].data, target_samples[i % samples].len);
        for (size_t edits = seeded_below(&seed, EDITS_MAX) + 1; edits > 0; edits--)
            edit(&text, &seed);
        /* Of its exact size, so that a read past its end shows. */
        AUTO_FREE uint8_t *exact = memcpy(xcalloc(text.len, 1), text.data, text.len);
        accepted += target_run((Bytes){ exact, text.len });
    }
    assert_in_range(accepted, CASES / 50, CASES - CASES / 50);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(mutations_of_the_samples_break_no_rule) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
