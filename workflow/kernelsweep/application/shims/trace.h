/* The trace that a shim writes, whatever its API. docs/shims.md gives the format and the environment variables. */
#ifndef KERNELSWEEP_TRACE_H
#define KERNELSWEEP_TRACE_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    char* data;
    size_t size;
} Bytes;

/* Which launches or reads of one kernel or buffer are saved: the first two, then a ring of later ones. */
typedef struct {
    uint64_t count, next_ordinal;
    unsigned saved_count;
} SampleSchedule;

enum { RECORD_LAUNCHES = 1, RECORD_SAMPLES = 2, RECORD_READS = 4 };
extern int recording;

/* Return 0 if the environment does not ask for a shim. */
int open_trace(const char* api);
void lock_shim(void);
void unlock_shim(void);

/* An event is one line of JSON: begin_event, any number of append calls, then end_event. */
void begin_event(const char* name);
void append_format(const char* format, ...) __attribute__((format(printf, 1, 2)));
void append_hex(const char* key, const void* data, size_t size);
void append_sizes(const char* key, const size_t* sizes, unsigned count);
void end_event(void);
/* Also print the event if the process has outlived the run, since nothing will read its trace. */
void end_failure_event(void);

/* Write `data` as the blob `name` of this process. Return 0, and keep any older one, if the disk limit forbids it. */
int write_blob(const char* name, const void* data, size_t size);
void remove_blob(const char* name);
int is_half_of_disk_limit_used(void);

/* Return the slot in which to save the occurrence that `schedule` has reached, or -1. */
int get_sample_slot(const SampleSchedule* schedule);
void advance_schedule(SampleSchedule* schedule);

void* allocate_zeroed(size_t size);
Bytes copy_bytes(const void* data, size_t size);
int are_bytes_equal(Bytes first, Bytes second);
/* `data` is NULL if the file cannot be read. It ends in a NUL that `size` does not count. */
Bytes read_file(const char* path);
double get_seconds(void);

/* A map from an API's handles to the shim's records. */
typedef struct HandleEntry HandleEntry;
typedef struct {
    HandleEntry* buckets[4096];
} HandleMap;
void* find_record(const HandleMap* map, const void* handle);
/* A NULL `record` removes the entry. */
void set_record(HandleMap* map, const void* handle, void* record);
void visit_records(const HandleMap* map, void (*visit)(void* record));

#endif
