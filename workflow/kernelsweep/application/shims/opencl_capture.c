/* Records launches, their buffers and their durations, and what the host reads and writes. */
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "opencl.h"

/* About 250 MB of events. Later launches are still timed and sampled. */
enum { MAX_RECORDED_EVENTS = 1000000, COLLECTION_INTERVAL = 256 };
#define MIN_SAMPLING_BUDGET_S 5.0

typedef struct PendingDuration {
    Handle event;
    unsigned kernel_id;
    struct PendingDuration* next;
} PendingDuration;

static PendingDuration* pending_durations;
static uint64_t recorded_event_count;
static double first_sample_s, sampling_s;

static int has_event_budget(void) {
    if (++recorded_event_count == MAX_RECORDED_EVENTS) {
        begin_event("truncated");
        end_event();
    }
    return recorded_event_count < MAX_RECORDED_EVENTS;
}

static void append_range(const Buffer* buffer, size_t offset, size_t size) {
    append_format(",\"buffer\":%u,\"offset\":%zu,\"size\":%zu", buffer->allocation->id, buffer->offset + offset, size);
}

void record_launch(const Launch* launch, int slot, int is_substituted, Handle event) {
    static const char* const KIND_NAMES[] = {"unset", "value", "local", "svm"};
    const Kernel* kernel = launch->kernel;
    record_duration(event, kernel->identity->id);
    if (!has_event_budget() && slot < 0) return;
    begin_event("launch");
    append_format(",\"kernel\":%u,\"ordinal\":%llu,\"slot\":%d,\"substituted\":%d", kernel->identity->id,
                  (unsigned long long)kernel->identity->schedule.count, slot, is_substituted);
    append_sizes("global", launch->global, launch->dimensions);
    append_sizes("local", launch->local, launch->dimensions);
    append_sizes("offset", launch->offset, launch->dimensions);
    append_format(",\"arguments\":[");
    for (unsigned index = 0; index < kernel->argument_count; index++) {
        const Argument* argument = kernel->arguments + index;
        const Buffer* buffer = get_argument_buffer(argument);
        append_format("%s{\"kind\":\"%s\"", index ? "," : "", buffer ? "buffer" : KIND_NAMES[argument->kind]);
        if (buffer) append_range(buffer, 0, buffer->size);
        else if (argument->kind == VALUE) append_hex("bytes", argument->value.data, argument->value.size);
        else if (argument->kind == LOCAL) append_format(",\"size\":%zu", argument->value.size);
        append_format("}");
    }
    append_format("]");
    end_event();
}

/* Blocks, so no user event may be pending. `data` is NULL if the driver refuses. */
static Bytes download_range(Handle queue, Handle handle, size_t offset, size_t size, unsigned wait_count,
                            const Handle* wait_list) {
    Bytes contents = {allocate_zeroed(size), size};
    if (!driver.EnqueueReadBuffer(queue, handle, 1, offset, size, contents.data, wait_count, wait_list, NULL))
        return contents;
    free(contents.data);
    return (Bytes){0};
}

static void format_sample_name(char name[64], const Launch* launch, int slot, unsigned index, const char* suffix) {
    snprintf(name, 64, "sample-%u-%d-%u.%s", launch->kernel->identity->id, slot, index, suffix);
}

/* Save every buffer argument. If one fails, remove the slot's files, so that a slot is complete or absent. */
static int save_buffers(const Launch* launch, int slot, const char* suffix, unsigned wait_count,
                        const Handle* wait_list) {
    char name[64];
    const Kernel* kernel = launch->kernel;
    double started_s = get_seconds();
    int is_complete = 1;
    for (unsigned index = 0; is_complete && index < kernel->argument_count; index++) {
        const Buffer* buffer = get_argument_buffer(kernel->arguments + index);
        if (!buffer) continue;
        Handle handle = *(Handle*)kernel->arguments[index].value.data;
        Bytes contents = download_range(launch->queue, handle, 0, buffer->size, wait_count, wait_list);
        format_sample_name(name, launch, slot, index, suffix);
        is_complete = contents.data && write_blob(name, contents.data, contents.size);
        free(contents.data);
    }
    for (unsigned index = 0; !is_complete && index < 2 * kernel->argument_count; index++) {
        format_sample_name(name, launch, slot, index / 2, index % 2 ? "after" : "before");
        remove_blob(name);
    }
    sampling_s += get_seconds() - started_s;
    return is_complete;
}

static void record_sample(const Launch* launch, int slot, const char* state) {
    begin_event("sample");
    append_format(",\"kernel\":%u,\"slot\":%d,\"ordinal\":%llu,\"state\":\"%s\"", launch->kernel->identity->id, slot,
                  (unsigned long long)launch->kernel->identity->schedule.count, state);
    end_event();
}

int save_inputs(const Launch* launch) {
    SampleSchedule* schedule = &launch->kernel->identity->schedule;
    int slot = recording & RECORD_SAMPLES && !pending_user_event_count ? get_sample_slot(schedule) : -1;
    if (slot < 0) return -1;
    const char* pattern = getenv("KERNELSWEEP_SAMPLE");
    if (pattern && fnmatch(pattern, launch->kernel->identity->name.data, FNM_NOESCAPE)) return -1;
    if (!first_sample_s) first_sample_s = get_seconds();
    /* A kernel's first launch has priority over the later launches of the others, in disk space and in time. */
    int is_new_slot = (unsigned)slot == schedule->saved_count;
    if (schedule->saved_count && is_new_slot && is_half_of_disk_limit_used()) return -1;
    if (!is_new_slot && sampling_s > MIN_SAMPLING_BUDGET_S + (get_seconds() - first_sample_s) * 0.75) return -1;
    advance_schedule(schedule);
    record_sample(launch, slot, "started");
    if (save_buffers(launch, slot, "before", launch->wait_count, launch->wait_list)) return slot;
    record_sample(launch, slot, "failed");
    return -1;
}

void save_outputs(const Launch* launch, int slot, Handle event) {
    record_sample(launch, slot, save_buffers(launch, slot, "after", 1, &event) ? "complete" : "failed");
}

void record_read(Handle queue, Handle handle, const Buffer* buffer, size_t offset, size_t size, unsigned wait_count,
                 const Handle* wait_list) {
    char name[64] = "";
    Allocation* allocation = buffer->allocation;
    if (!recording || !has_event_budget()) return;
    if (recording & RECORD_READS && !pending_user_event_count) {
        Bytes contents = download_range(queue, handle, offset, size, wait_count, wait_list);
        /* Past half of the limit, each read replaces the previous one of its buffer. */
        if (is_half_of_disk_limit_used()) snprintf(name, sizeof name, "read-%u-last", allocation->id);
        else snprintf(name, sizeof name, "read-%u-%llu", allocation->id, (unsigned long long)allocation->read_count);
        if (!contents.data || !write_blob(name, contents.data, contents.size)) name[0] = 0;
        free(contents.data);
    }
    begin_event("read");
    append_range(buffer, offset, size);
    append_format(",\"ordinal\":%llu,\"blob\":\"%s\"", (unsigned long long)allocation->read_count++, name);
    end_event();
}

void record_write(const Buffer* buffer, size_t offset, size_t size) {
    if (!(recording & RECORD_LAUNCHES) || !has_event_budget()) return;
    begin_event("write");
    append_range(buffer, offset, size);
    end_event();
}

void record_duration(Handle event, unsigned kernel_id) {
    static unsigned launch_count;
    if (!(recording & RECORD_LAUNCHES)) return;
    PendingDuration* entry = allocate_zeroed(sizeof *entry);
    *entry = (PendingDuration){event, kernel_id, pending_durations};
    pending_durations = entry;
    driver.RetainEvent(event);
    if (++launch_count % COLLECTION_INTERVAL == 0) collect_durations();
}

/* Called after each blocking function, since no driver may be called once the process is exiting. */
void collect_durations(void) {
    for (PendingDuration **link = &pending_durations, *entry; (entry = *link);) {
        int status = 0;
        uint64_t start = 0, end = 0;
        driver.GetEventInfo(entry->event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
        if (status > 0) {
            link = &entry->next;
            continue;
        }
        driver.GetEventProfilingInfo(entry->event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL);
        driver.GetEventProfilingInfo(entry->event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
        begin_event("duration");
        append_format(",\"kernel\":%u,\"ns\":%llu", entry->kernel_id, (unsigned long long)(end > start ? end - start : 0));
        end_event();
        driver.ReleaseEvent(entry->event);
        *link = entry->next;
        free(entry);
    }
}
