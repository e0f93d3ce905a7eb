/* Runs the program's event callbacks on a thread of the layer's, in order.
 *
 * The layer waits for commands while it holds its lock. A callback that called the API on the driver's thread would
 * wait for that lock, and keep those commands from completing.
 */
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "opencl.h"

enum { DRAIN_TIMEOUT_NS = 50000000 };

typedef struct Callback {
    EventCallback function;
    Handle event;
    void* data;
    int execution_status;
    struct Callback* next;
} Callback;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
/* The first is running, or about to. */
static Callback *first, **end = &first;
static pthread_t thread;
static int has_thread;

static void* run_callbacks(void* unused) {
    pthread_mutex_lock(&mutex);
    for (;;) {
        while (!first) pthread_cond_wait(&changed, &mutex);
        Callback* callback = first;
        pthread_mutex_unlock(&mutex);
        callback->function(callback->event, callback->execution_status, callback->data);
        driver.ReleaseEvent(callback->event);
        pthread_mutex_lock(&mutex);
        if (!(first = callback->next)) end = &first;
        free(callback);
        pthread_cond_broadcast(&changed);
    }
    return unused;
}

static void defer_callback(Handle event, int execution_status, void* data) {
    Callback* callback = data;
    (void)event;
    callback->execution_status = execution_status;
    pthread_mutex_lock(&mutex);
    *end = callback;
    end = &callback->next;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
}

int HookSetEventCallback(Handle event, int type, EventCallback function, void* data) {
    int may_block = format_count || recording;
    pthread_mutex_lock(&mutex);
    if (may_block && !has_thread) has_thread = !pthread_create(&thread, NULL, run_callbacks, NULL);
    int is_deferred = has_thread && function;
    pthread_mutex_unlock(&mutex);
    if (!is_deferred || driver.RetainEvent(event)) return driver.SetEventCallback(event, type, function, data);
    Callback* callback = allocate_zeroed(sizeof *callback);
    *callback = (Callback){.function = function, .event = event, .data = data};
    int status = driver.SetEventCallback(event, type, defer_callback, callback);
    if (status) driver.ReleaseEvent(event), free(callback);
    return status;
}

/* Some drivers finish an event's callbacks before a wait returns, and programs rely on it. Others do not, so a
   callback may be waiting for the caller, and this times out. */
void wait_for_callbacks(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += (deadline.tv_nsec + DRAIN_TIMEOUT_NS) / 1000000000;
    deadline.tv_nsec = (deadline.tv_nsec + DRAIN_TIMEOUT_NS) % 1000000000;
    pthread_mutex_lock(&mutex);
    while (first && !pthread_equal(thread, pthread_self()) && !pthread_cond_timedwait(&changed, &mutex, &deadline)) {}
    pthread_mutex_unlock(&mutex);
}
