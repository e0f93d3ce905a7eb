/* The substitution table that Python computed. docs/shims.md gives the format. */
#ifndef KERNELSWEEP_TABLE_H
#define KERNELSWEEP_TABLE_H

#include "trace.h"

/* With `narrow_bytes` of 0, the substitute takes the program's buffer, whose range is only measured. */
typedef struct {
    size_t wide_bytes, narrow_bytes;
} Format;

typedef struct {
    double low, high;
} Bounds;

typedef struct {
    /* 0 for an argument that is passed as it is; otherwise the buffer's narrow format, from 1. */
    unsigned format;
    int is_written;
    Bounds bounds;
} ArgumentRule;

/* Bounds the float or double of `size` bytes at `offset` in a value argument. */
typedef struct {
    unsigned argument_index;
    size_t offset, size;
    Bounds bounds;
} ValueRule;

typedef struct {
    unsigned dimensions;
    size_t min_size, max_size;
    /* local[0] is -1 to match and keep any local size, and 0 for none. */
    long long local[3];
    size_t items_per_group, threads_per_group, new_local[3];
    /* -1 for no further argument, 0 for the original global size, and otherwise that number, which must divide it. */
    long long appended;
} LaunchRule;

typedef struct {
    unsigned index, argument_count, value_rule_count, launch_rule_count, header_count;
    char name[256], substitute_name[256];
    ArgumentRule* arguments;
    ValueRule* value_rules;
    LaunchRule* launch_rules;
    Bytes source, options;
} Substitute;

typedef struct {
    size_t global[3], local[3];
    int has_local, has_appended, appended;
} MappedLaunch;

extern unsigned format_count, substitute_count;
extern Format* formats;
extern Substitute* substitutes;

void load_table(void);
/* Read the file of the table's directory that `format` names. */
Bytes read_table_file(const char* format, ...) __attribute__((format(printf, 1, 2)));
/* Return whether the program is the one that `substitute` was made from, with its headers as they are now. */
int is_same_program(const Substitute* substitute, Bytes source, Bytes options);
/* 0 is within any bounds, and NaN within none. */
int is_magnitude_in_bounds(Bounds bounds, double magnitude);
int is_value_in_range(const ValueRule* rule, Bytes value);
/* Return 0 if no rule covers the launch. `local` may be NULL. */
int map_launch(const Substitute* substitute, unsigned dimensions, const size_t* global, const size_t* local,
               MappedLaunch* mapped);

#endif
