/* librabbitmq. It writes each frame at once, so a consumer leaves the batching of its acks to
 * Nagle's algorithm. */

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#if __has_include(<rabbitmq-c/amqp.h>)
#include <rabbitmq-c/amqp.h>
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp.h>
#include <amqp_tcp_socket.h>
#endif

#include "task.h"

enum { CHANNEL = 1 };

static void check(int status) {
    if (status != AMQP_STATUS_OK) fail(amqp_error_string2(status));
}

static void check_reply(amqp_rpc_reply_t reply) {
    if (reply.reply_type != AMQP_RESPONSE_NORMAL) fail("a call was refused or cut off");
}

static amqp_connection_state_t connect_to(const struct job *job) {
    amqp_connection_state_t connection = amqp_new_connection();
    check(amqp_socket_open(amqp_tcp_socket_new(connection), "127.0.0.1", job->port));
    check_reply(amqp_login(connection, "/", 0, AMQP_DEFAULT_FRAME_SIZE, 0, AMQP_SASL_METHOD_PLAIN,
                           "guest", "guest"));
    amqp_channel_open(connection, CHANNEL);
    check_reply(amqp_get_rpc_reply(connection));
    return connection;
}

static void set_prefetch(const struct job *job, amqp_connection_state_t connection) {
    amqp_basic_qos(connection, CHANNEL, 0, job->window, false);
    check_reply(amqp_get_rpc_reply(connection));
}

static void set_no_delay(amqp_connection_state_t connection, int on) {
    if (setsockopt(amqp_get_sockfd(connection), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on)) {
        fail("cannot set TCP_NODELAY");
    }
}

void librabbitmq_confirm(const struct job *job) {
    const amqp_basic_properties_t persistent = {
        ._flags = AMQP_BASIC_DELIVERY_MODE_FLAG,
        .delivery_mode = AMQP_DELIVERY_PERSISTENT,
    };
    const amqp_bytes_t key = amqp_cstring_bytes(job->address);
    const amqp_bytes_t body = {.len = (size_t)job->size, .bytes = (void *)job->body};
    amqp_connection_state_t connection = connect_to(job);
    amqp_confirm_select(connection, CHANNEL);
    check_reply(amqp_get_rpc_reply(connection));
    meter_restart(job->meter);
    while (meter_wants_more(job->meter)) {
        amqp_frame_t frame;
        for (uint64_t due = meter_top_up(job->meter, job->window); due; due--) {
            check(amqp_basic_publish(connection, CHANNEL, amqp_empty_bytes, key, true, false,
                                     &persistent, body));
        }
        check(amqp_simple_wait_frame(connection, &frame));
        if (frame.frame_type != AMQP_FRAME_METHOD ||
            frame.payload.method.id != AMQP_BASIC_ACK_METHOD) {
            fail("a publish was not confirmed");
        }
        const amqp_basic_ack_t *ack = frame.payload.method.decoded;
        meter_confirmed(job->meter, ack->delivery_tag, ack->multiple);
        amqp_maybe_release_buffers(connection);
    }
}

void librabbitmq_consume(const struct job *job) {
    amqp_connection_state_t connection = connect_to(job);
    set_prefetch(job, connection);
    meter_restart(job->meter);
    amqp_basic_consume(connection, CHANNEL, amqp_cstring_bytes(job->address), amqp_empty_bytes,
                       false, false, false, amqp_empty_table);
    check_reply(amqp_get_rpc_reply(connection));
    set_no_delay(connection, false);
    while (meter_wants_more(job->meter)) {
        amqp_envelope_t delivery;
        check_reply(amqp_consume_message(connection, &delivery, NULL, 0));
        meter_received(job->meter, delivery.message.body.bytes, delivery.message.body.len);
        check(amqp_basic_ack(connection, CHANNEL, delivery.delivery_tag, false));
        amqp_destroy_envelope(&delivery);
        amqp_maybe_release_buffers(connection);
    }
    set_no_delay(connection, true);
    set_prefetch(job, connection);
}
