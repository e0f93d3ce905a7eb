#include "table.h"

#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

unsigned format_count, substitute_count;
Format* formats;
Substitute* substitutes;
static Bytes table_directory;

Bytes read_table_file(const char* format, ...) {
    char name[64], path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    snprintf(path, sizeof path, "%s/%s", table_directory.data, name);
    return read_file(path);
}

static void require_fields(int count, int expected) {
    if (count == expected) return;
    fprintf(stderr, "kernelsweep: %s/table is damaged\n", table_directory.data);
    abort();
}

/* strtod follows the program's locale, so a bound is stored as the bits of a double. */
static Bounds read_bounds(FILE* file) {
    Bounds bounds;
    unsigned long long bits[2];
    require_fields(fscanf(file, "%llx %llx", bits, bits + 1), 2);
    memcpy(&bounds, bits, sizeof bounds);
    return bounds;
}

static void read_substitute(FILE* file, Substitute* entry) {
    require_fields(fscanf(file, " kernel %255s %255s %u %u %u %u", entry->name, entry->substitute_name,
                          &entry->header_count, &entry->argument_count, &entry->value_rule_count,
                          &entry->launch_rule_count), 6);
    entry->arguments = allocate_zeroed(entry->argument_count * sizeof(ArgumentRule));
    entry->value_rules = allocate_zeroed(entry->value_rule_count * sizeof(ValueRule));
    entry->launch_rules = allocate_zeroed(entry->launch_rule_count * sizeof(LaunchRule));
    for (ArgumentRule* rule = entry->arguments; rule < entry->arguments + entry->argument_count; rule++) {
        require_fields(fscanf(file, " argument %u %d", &rule->format, &rule->is_written), 2);
        require_fields(rule->format <= format_count, 1);
        rule->bounds = read_bounds(file);
    }
    for (ValueRule* rule = entry->value_rules; rule < entry->value_rules + entry->value_rule_count; rule++) {
        require_fields(fscanf(file, " value %u %zu %zu", &rule->argument_index, &rule->offset, &rule->size), 3);
        require_fields(rule->argument_index < entry->argument_count && (rule->size == 4 || rule->size == 8), 1);
        rule->bounds = read_bounds(file);
    }
    for (LaunchRule* rule = entry->launch_rules; rule < entry->launch_rules + entry->launch_rule_count; rule++)
        require_fields(fscanf(file, " launch %u %zu %zu %lld %lld %lld %zu %zu %zu %zu %zu %lld", &rule->dimensions,
                              &rule->min_size, &rule->max_size, rule->local, rule->local + 1, rule->local + 2,
                              &rule->items_per_group, &rule->threads_per_group, rule->new_local,
                              rule->new_local + 1, rule->new_local + 2, &rule->appended), 12);
    entry->source = read_table_file("%u.source", entry->index);
    entry->options = read_table_file("%u.options", entry->index);
}

void load_table(void) {
    char path[PATH_MAX];
    const char* directory = getenv("KERNELSWEEP_TABLE");
    if (!directory) return;
    table_directory = copy_bytes(directory, strlen(directory));
    snprintf(path, sizeof path, "%s/table", directory);
    FILE* file = fopen(path, "re");
    require_fields(file ? fscanf(file, "kernelsweep-table 1 %u %u", &format_count, &substitute_count) : 0, 2);
    formats = allocate_zeroed((format_count + 1) * sizeof(Format));
    for (unsigned index = 1; index <= format_count; index++)
        require_fields(fscanf(file, " format %zu %zu", &formats[index].wide_bytes, &formats[index].narrow_bytes), 2);
    substitutes = allocate_zeroed(substitute_count * sizeof(Substitute));
    for (unsigned index = 0; index < substitute_count; index++) {
        substitutes[index].index = index;
        read_substitute(file, substitutes + index);
    }
    fclose(file);
}

int is_same_program(const Substitute* substitute, Bytes source, Bytes options) {
    int is_same = are_bytes_equal(substitute->source, source) && are_bytes_equal(substitute->options, options);
    for (unsigned index = 0; is_same && index < substitute->header_count; index++) {
        Bytes path = read_table_file("%u.header-%u.path", substitute->index, index);
        Bytes expected = read_table_file("%u.header-%u", substitute->index, index);
        Bytes actual = read_file(path.data ? path.data : "");
        is_same = are_bytes_equal(expected, actual);
        free(path.data), free(expected.data), free(actual.data);
    }
    return is_same;
}

int is_magnitude_in_bounds(Bounds bounds, double magnitude) {
    return magnitude == 0 || (bounds.low <= magnitude && magnitude <= bounds.high);
}

int is_value_in_range(const ValueRule* rule, Bytes value) {
    union { float as_float; double as_double; } number;
    if (!value.data || rule->offset + rule->size > value.size) return 0;
    memcpy(&number, value.data + rule->offset, rule->size);
    return is_magnitude_in_bounds(rule->bounds, fabs(rule->size == sizeof(float) ? number.as_float : number.as_double));
}

static int is_launch_covered(const LaunchRule* rule, unsigned dimensions, const size_t* global, const size_t* local) {
    if (rule->dimensions != dimensions || global[0] < rule->min_size || global[0] > rule->max_size) return 0;
    if (rule->local[0] < 0) return 1;
    for (unsigned axis = 0; axis < dimensions; axis++) {
        if ((size_t)rule->local[axis] != (local ? local[axis] : 0)) return 0;
        if (local && (!local[axis] || global[axis] % local[axis])) return 0;
    }
    return rule->appended <= 0 || global[0] % rule->appended == 0;
}

int map_launch(const Substitute* substitute, unsigned dimensions, const size_t* global, const size_t* local,
               MappedLaunch* mapped) {
    for (unsigned index = 0; index < substitute->launch_rule_count; index++) {
        const LaunchRule* rule = substitute->launch_rules + index;
        if (!is_launch_covered(rule, dimensions, global, local)) continue;
        const size_t* new_local = rule->local[0] < 0 ? local : rule->new_local[0] ? rule->new_local : NULL;
        memcpy(mapped->global, global, dimensions * sizeof(size_t));
        mapped->global[0] = (global[0] + rule->items_per_group - 1) / rule->items_per_group * rule->threads_per_group;
        if ((mapped->has_local = new_local != NULL)) memcpy(mapped->local, new_local, dimensions * sizeof(size_t));
        mapped->has_appended = rule->appended >= 0;
        mapped->appended = (int)(rule->appended > 0 ? (size_t)rule->appended : global[0]);
        return 1;
    }
    return 0;
}
