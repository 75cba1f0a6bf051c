#include "../unit/unit.h"
#include "target.h"

enum { EDITS_MAX = 4, SAMPLES_MAX = 16 };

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

/* Of its exact size, so that a read past its end shows. */
static bool run_on_copy(const Subject *subject, const Buffer *text)
{
    AUTO_FREE uint8_t *exact = memcpy(xcalloc(text->len, 1), buffer_text(text), text->len);

    return subject->run((Bytes){ exact, text->len });
}

static void mutations_of_the_samples_break_no_rule(void **state)
{
    const Subject *subject = *state;
    Buffer samples[SAMPLES_MAX] = { 0 };
    uint64_t seed = 6;
    size_t count = 0;
    size_t accepted = 0;

    for (; count < SAMPLES_MAX && subject_sample(subject, count, &samples[count]); count++) {
        if (!run_on_copy(subject, &samples[count]))
            fail_msg("sample %zu is refused", count);
    }
    REQUIRE(count > 0);
    for (size_t i = 0; i < subject->cases; i++) {
        AUTO_BUFFER Buffer text = { 0 };
        buffer_add(&text, samples[i % count].data, samples[i % count].len);
        for (size_t edits = seeded_below(&seed, EDITS_MAX) + 1; edits > 0; edits--)
            edit(&text, &seed);
        accepted += run_on_copy(subject, &text);
    }
    for (size_t i = 0; i < SAMPLES_MAX; i++)
        buffer_free(&samples[i]);
    /* So the cases lie on both sides of what it accepts. */
    assert_in_range(accepted, subject->cases / 50, subject->cases - subject->cases / 50);
}

int main(void)
{
    int failures = 0;

    for (const Subject *subject = target_subjects; subject->run; subject++) {
        const struct CMUnitTest tests[] = { { subject->name, mutations_of_the_samples_break_no_rule,
                                              .initial_state = (void *)subject } };
        failures += cmocka_run_group_tests(tests, NULL, NULL);
    }
    return failures > 0;
}
