#define _GNU_SOURCE
#include "trace.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { FIXED_SLOTS = 2, RING_SLOTS = 3 };

int recording;
static const char* api_name;
static char trace_directory[PATH_MAX / 2], process_directory[PATH_MAX - 128];
static int trace_file = -1;
static pthread_mutex_t shim_mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
/* Shared by all processes through the file `disk`: the limit and the bytes used. */
static int64_t* disk;
static char* line;
static size_t line_size, line_capacity;

void lock_shim(void) { pthread_mutex_lock(&shim_mutex); }
void unlock_shim(void) { pthread_mutex_unlock(&shim_mutex); }

static void fail(const char* what) {
    fprintf(stderr, "kernelsweep: the shim cannot continue: %s: %m\n", what);
    abort();
}

void* allocate_zeroed(size_t size) {
    void* memory = calloc(1, size ? size : 1);
    if (!memory) fail("calloc");
    return memory;
}

Bytes copy_bytes(const void* data, size_t size) {
    Bytes copy = {allocate_zeroed(size + 1), size};
    if (size) memcpy(copy.data, data, size);
    return copy;
}

int are_bytes_equal(Bytes first, Bytes second) {
    return first.data && second.data && first.size == second.size && !memcmp(first.data, second.data, first.size);
}

Bytes read_file(const char* path) {
    Bytes contents = {0};
    struct stat status;
    FILE* file = fopen(path, "rbe");
    if (!file) return contents;
    if (!fstat(fileno(file), &status)) {
        contents.data = allocate_zeroed(status.st_size + 1);
        contents.size = fread(contents.data, 1, status.st_size, file);
    }
    fclose(file);
    return contents;
}

double get_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static int write_all(int file, const char* data, size_t size) {
    for (ssize_t count; size; data += count, size -= count)
        if ((count = write(file, data, size)) <= 0) return 0;
    return 1;
}

/* Called with the mutex held, and again in the child of a fork. */
static void open_process_files(void) {
    char path[PATH_MAX];
    snprintf(process_directory, sizeof process_directory, "%s/process-%020.0f-XXXXXX", trace_directory,
             get_seconds() * 1e9);
    if (mkdtemp(process_directory)) snprintf(path, sizeof path, "%s/events.jsonl", process_directory);
    else if (errno == ENOENT) strcpy(path, "/dev/null"); /* The process has outlived the run. */
    else fail(process_directory);
    if ((trace_file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644)) < 0) fail(path);
    begin_event("loaded");
    append_format(",\"api\":\"%s\",\"pid\":%d", api_name, (int)getpid());
    end_event();
}

static void reset_after_fork(void) {
    shim_mutex = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    close(trace_file);
    trace_file = -1;
}

int open_trace(const char* api) {
    char path[PATH_MAX];
    const char *directory = getenv("KERNELSWEEP_TRACE"), *record = getenv("KERNELSWEEP_RECORD");
    if (!directory || strlen(directory) >= sizeof trace_directory) return 0;
    snprintf(path, sizeof path, "%s/disk", directory);
    /* A process that outlives the run finds no directory, and runs without a shim. */
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0) return 0;
    disk = mmap(NULL, 2 * sizeof *disk, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (disk == MAP_FAILED) fail(path);
    strcpy(trace_directory, directory);
    api_name = api;
    recording = record ? atoi(record) : 0;
    pthread_atfork(lock_shim, unlock_shim, reset_after_fork);
    open_process_files();
    return 1;
}

void append_format(const char* format, ...) {
    for (;;) {
        va_list arguments;
        va_start(arguments, format);
        size_t count = vsnprintf(line ? line + line_size : NULL, line_capacity - line_size, format, arguments);
        va_end(arguments);
        if (line_size + count < line_capacity) {
            line_size += count;
            return;
        }
        line_capacity = 2 * (line_size + count) + 256;
        if (!(line = realloc(line, line_capacity))) fail("realloc");
    }
}

void begin_event(const char* name) {
    if (trace_file < 0) open_process_files();
    line_size = 0;
    append_format("{\"event\":\"%s\"", name);
}

void append_hex(const char* key, const void* data, size_t size) {
    append_format(",\"%s\":\"", key);
    for (size_t index = 0; index < size; index++) append_format("%02x", ((const unsigned char*)data)[index]);
    append_format("\"");
}

void append_sizes(const char* key, const size_t* sizes, unsigned count) {
    append_format(",\"%s\":[", key);
    for (unsigned index = 0; sizes && index < count; index++) append_format("%s%zu", index ? "," : "", sizes[index]);
    append_format("]");
}

void end_event(void) {
    append_format("}\n");
    /* A lost event could be an overflow report, so the program must not go on without it. */
    if (!write_all(trace_file, line, line_size)) fail("writing the trace");
}

void end_failure_event(void) {
    end_event();
    if (access(process_directory, F_OK)) fprintf(stderr, "kernelsweep: the results are invalid: %s", line);
}

static int64_t get_file_size(const char* path) {
    struct stat status;
    return stat(path, &status) ? 0 : status.st_size;
}

void remove_blob(const char* name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", process_directory, name);
    __atomic_sub_fetch(disk + 1, get_file_size(path), __ATOMIC_RELAXED);
    unlink(path);
}

int write_blob(const char* name, const void* data, size_t size) {
    char path[PATH_MAX];
    if (trace_file < 0) open_process_files();
    snprintf(path, sizeof path, "%s/%s", process_directory, name);
    int64_t growth = (int64_t)size - get_file_size(path);
    if (__atomic_add_fetch(disk + 1, growth, __ATOMIC_RELAXED) > disk[0] && growth > 0) {
        __atomic_sub_fetch(disk + 1, growth, __ATOMIC_RELAXED);
        return 0;
    }
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    int is_written = file >= 0 && write_all(file, data, size);
    if (file >= 0) close(file);
    if (!is_written) unlink(path);
    return is_written;
}

int is_half_of_disk_limit_used(void) { return disk[1] > disk[0] / 2; }

int get_sample_slot(const SampleSchedule* schedule) {
    if (schedule->count < schedule->next_ordinal) return -1;
    unsigned index = schedule->saved_count;
    return index < FIXED_SLOTS ? index : FIXED_SLOTS + (index - FIXED_SLOTS) % RING_SLOTS;
}

/* The ordinals grow by half, so the ring ends with one from the last third and two from the middle of a run. */
void advance_schedule(SampleSchedule* schedule) {
    schedule->saved_count++;
    schedule->next_ordinal = schedule->count + 1 + schedule->count / 2;
}

struct HandleEntry {
    const void* handle;
    void* record;
    HandleEntry* next;
};

static HandleEntry** find_link(const HandleMap* map, const void* handle) {
    HandleEntry** link = (HandleEntry**)&map->buckets[(uint64_t)(uintptr_t)handle * 0x9E3779B97F4A7C15u >> 52];
    while (*link && (*link)->handle != handle) link = &(*link)->next;
    return link;
}

void* find_record(const HandleMap* map, const void* handle) {
    HandleEntry* entry = *find_link(map, handle);
    return entry ? entry->record : NULL;
}

void set_record(HandleMap* map, const void* handle, void* record) {
    HandleEntry **link = find_link(map, handle), *entry = *link;
    if (entry) {
        *link = entry->next;
        free(entry);
    }
    if (record) {
        entry = allocate_zeroed(sizeof *entry);
        *entry = (HandleEntry){handle, record, *link};
        *link = entry;
    }
}

void visit_records(const HandleMap* map, void (*visit)(void* record)) {
    for (size_t index = 0; index < sizeof map->buckets / sizeof *map->buckets; index++)
        for (const HandleEntry* entry = map->buckets[index]; entry; entry = entry->next) visit(entry->record);
}
