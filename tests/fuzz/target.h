/* A target is a family of parsers. Each is given bytes, and aborts if what comes out breaks a rule.
 * libFuzzer hands every input to all of them in `make fuzz`. In the unit tests each gets seeded
 * mutations of its own samples. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/error.h"

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition);                        \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

/* The outcome of a call that names its error `err`. A refusal must say why, and only a refusal. */
#define ACCEPTS(call)                                                                              \
    ({                                                                                             \
        AUTO_ERROR Error *refusal_ = NULL;                                                         \
        Error **err = &refusal_;                                                                   \
        bool is_accepted_ = (call);                                                                \
        REQUIRE(is_accepted_ == !refusal_);                                                        \
        is_accepted_;                                                                              \
    })

#define SAMPLE(text)                                                                               \
    {                                                                                              \
        (const uint8_t *)(text), sizeof(text) - 1                                                  \
    }
/* For a Subject's row. */
#define SAMPLES(...) .samples = ((const Bytes[]){ __VA_ARGS__, { 0 } })

/* The linker's --wrap, for the names in meson.build: what a parser would ask of the world. */
#define STAND_IN(type, name, ...)                                                                  \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

typedef struct {
    const char *name;
    /* Gives whether the parser accepted it. */
    bool (*run)(Bytes input);
    size_t cases; /* in the unit tests */
    /* Inputs that it accepts: listed up to an empty one, or else built until that adds nothing. */
    const Bytes *samples;
    void (*build_sample)(size_t index, Buffer *out);
} Subject;

/* Ends with { 0 }. */
extern const Subject target_subjects[];

/* Appends the sample, or is false for the index after the last. */
bool subject_sample(const Subject *subject, size_t index, Buffer *out);

bool same_bytes(Bytes a, Bytes b);
bool same_buffers(const Buffer *a, const Buffer *b);
/* Up to the first NUL, for the caller to free. */
char *text_of(Bytes input);
/* A size in which to hand the input over, of 1 to 64 bytes. */
size_t piece_size_of(Bytes input);

/* An empty directory at first, in TMPDIR until the program ends. */
int scratch_dir(void);
/* For the caller to close. */
int file_holding(Bytes content);

/* A connection whose peer has said that, and no more. What is written to it is never read. */
typedef struct {
    int fd;
    int peer;
} Speaker;

Speaker speaker_of(Bytes said);
void speaker_close(Speaker *speaker);
#define AUTO_SPEAKER __attribute__((cleanup(speaker_close)))
