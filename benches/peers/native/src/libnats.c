/* libnats, with large socket buffers and no limit on what a subscription holds. */

#include <nats/nats.h>

#include "task.h"

enum { TIMEOUT_MS = 10000, BUFFER_BYTES = 256 << 10 };

static void check(natsStatus status) {
    if (status != NATS_OK) fail(natsStatus_GetText(status));
}

static natsConnection *connect_to(const struct job *job) {
    natsOptions *options;
    natsConnection *connection;
    check(natsOptions_Create(&options));
    check(natsOptions_SetURL(options, job->url));
    check(natsOptions_SetIOBufSize(options, BUFFER_BYTES));
    check(natsConnection_Connect(&connection, options));
    return connection;
}

static natsSubscription *subscribe(const struct job *job, natsConnection *connection) {
    natsSubscription *subscription;
    check(natsConnection_SubscribeSync(&subscription, connection, job->address));
    check(natsSubscription_SetPendingLimits(subscription, -1, -1));
    check(natsConnection_Flush(connection));
    return subscription;
}

static void publish(const struct job *job, natsConnection *connection, uint64_t count) {
    while (count--) check(natsConnection_Publish(connection, job->address, job->body, job->size));
}

static void receive(const struct job *job, natsSubscription *subscription) {
    natsMsg *message;
    check(natsSubscription_NextMsg(&message, subscription, TIMEOUT_MS));
    for (const char *const *name = job->headers; *name; name++) {
        const char *value;
        check(natsMsgHeader_Get(message, *name, &value));
        meter_header(job->meter, value);
    }
    meter_received(job->meter, natsMsg_GetData(message), (size_t)natsMsg_GetDataLength(message));
    natsMsg_Destroy(message);
}

void libnats_publish(const struct job *job) {
    natsConnection *connection = connect_to(job);
    meter_restart(job->meter);
    publish(job, connection, job->count);
    check(natsConnection_Flush(connection));
    meter_published(job->meter, job->count);
}

void libnats_subscribe(const struct job *job) {
    natsSubscription *subscription = subscribe(job, connect_to(job));
    meter_restart(job->meter);
    meter_pace(job->meter, job->backlog);
    while (meter_wants_more(job->meter)) receive(job, subscription);
}

void libnats_pubsub(const struct job *job) {
    natsConnection *connection = connect_to(job);
    natsSubscription *subscription = subscribe(job, connection);
    meter_restart(job->meter);
    while (meter_wants_more(job->meter)) {
        publish(job, connection, meter_top_up(job->meter, job->backlog));
        receive(job, subscription);
    }
}

void libnats_request(const struct job *job) {
    natsConnection *connection = connect_to(job);
    meter_restart(job->meter);
    while (meter_wants_more(job->meter)) {
        natsMsg *reply;
        meter_asking(job->meter);
        check(natsConnection_Request(&reply, connection, job->address, job->body, job->size,
                                     TIMEOUT_MS));
        meter_replied(job->meter, natsMsg_GetData(reply), (size_t)natsMsg_GetDataLength(reply));
        natsMsg_Destroy(reply);
    }
}

static void refused(jsCtx *context, jsPubAckErr *error, void *closure) {
    (void)context;
    (void)closure;
    fail(error->ErrText);
}

void libnats_jetstream_publish(const struct job *job) {
    jsOptions options;
    jsCtx *context;
    check(jsOptions_Init(&options));
    options.PublishAsync.MaxPending = job->window;
    options.PublishAsync.StallWait = TIMEOUT_MS;
    options.PublishAsync.ErrHandler = refused;
    check(natsConnection_JetStream(&context, connect_to(job), &options));
    meter_restart(job->meter);
    for (uint64_t sent = 0; sent < job->count; sent++) {
        check(js_PublishAsync(context, job->address, job->body, job->size, NULL));
    }
    check(js_PublishAsyncComplete(context, NULL));
    meter_published(job->meter, job->count);
}
