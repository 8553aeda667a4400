/* What main.rs gives a task. The meter's calls are those of `workload::Meter`. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct meter;

struct job {
    struct meter *meter;
    const char *url;
    /* The subject or the queue. */
    const char *address;
    const char *body;
    /* The names of the headers to read, and then a null. */
    const char *const *headers;
    uint64_t count;
    uint64_t backlog;
    int size;
    uint16_t port;
    uint16_t window;
};

void meter_restart(struct meter *);
void meter_pace(struct meter *, uint64_t capacity);
uint64_t meter_top_up(struct meter *, uint64_t capacity);
bool meter_wants_more(struct meter *);
void meter_received(struct meter *, const void *body, size_t size);
void meter_header(struct meter *, const char *value);
void meter_asking(struct meter *);
void meter_replied(struct meter *, const void *body, size_t size);
void meter_published(struct meter *, uint64_t messages);
/* Counts the publishes that a basic.ack adds. */
void meter_confirmed(struct meter *, uint64_t tag, bool multiple);

/* Ends the process, and so voids the run. */
_Noreturn void fail(const char *reason);
