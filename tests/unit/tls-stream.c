/* The TCP transport under TLS, against OpenSSL's own server. */
#include <errno.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/text.h"
#include "tcp-rig.h"
#include "transport/tcp/psk.h"

#define KEY_256 "NVMeTLSkey-1:01:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwNf9LrZ:"
#define KEY_384                                                        \
	"NVMeTLSkey-1:02:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwP/" \
	"w0S89ELi3W2LxIcLXVsDn8kXZQ==:"
#define WITH_SUCCESS (PDU_FLAG_LAST | PDU_FLAG_SUCCESS)

/* The one key that the server has. */
static struct psk known;

static int find_key(SSL *ssl, const unsigned char *identity, size_t length, SSL_SESSION **session)
{
	const uint8_t suite[] = {0x13, known.length == 32 ? 0x01 : 0x02};

	*session = NULL;
	if (length != strlen(known.identity) || memcmp(identity, known.identity, length) != 0)
		return 1;
	*session = SSL_SESSION_new();
	return SSL_SESSION_set1_master_key(*session, known.key, known.length) &&
	       SSL_SESSION_set_cipher(*session, SSL_CIPHER_find(ssl, suite)) &&
	       SSL_SESSION_set_protocol_version(*session, TLS1_3_VERSION);
}

static struct rig *create_client(const char *key)
{
	struct rig *rig = rig_create();

	rig->path.tls = true;
	text_copy(rig->path.tls_key, sizeof(rig->path.tls_key), key);
	return rig;
}

static void add_server(struct rig *rig, int version)
{
	struct secret secret;
	const char *why;

	assert_int_equal(secret_parse_tls(&secret, rig->path.tls_key, &why), 0);
	assert_int_equal(psk_derive(&known, &secret, &rig->nexus, version, false, &why), 0);
	rig->server = SSL_CTX_new(TLS_server_method());
	SSL_CTX_set_psk_find_session_callback(rig->server, find_key);
}

static struct rig *create_pair(const char *key, int version)
{
	struct rig *rig = create_client(key);

	add_server(rig, version);
	return rig;
}

static void add_certificate(struct rig *rig)
{
	EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
	X509 *certificate = X509_new();

	X509_gmtime_adj(X509_getm_notBefore(certificate), 0);
	X509_gmtime_adj(X509_getm_notAfter(certificate), 3600);
	assert_true(X509_set_pubkey(certificate, key));
	assert_true(X509_sign(certificate, key, EVP_sha256()));
	assert_int_equal(SSL_CTX_use_cert_and_key(rig->server, certificate, key, NULL, 1), 1);
	X509_free(certificate);
	EVP_PKEY_free(key);
}

/* Also checks that there is no further attempt, in plain text or otherwise. */
static void expect_refusal(struct rig *rig, const char *reason)
{
	rig_expect_failure(rig, reason);
	assert_false(rig->connected);
	assert_int_equal(accept(rig->listener, NULL, NULL), -1);
	assert_int_equal(errno, EAGAIN);
	rig_destroy(rig);
}

static void carries_traffic_with_each_hash_and_identity(void **state)
{
	for (uint32_t seed = 0; seed < 32; seed++) {
		struct rig *rig = create_pair(seed & 1 ? KEY_384 : KEY_256, seed >> 1 & 1);

		print_message("seed %u\n", seed);
		rig->seed = seed * 2654435761U;
		rig->path.tls_identity = seed >> 1 & 1;
		calls.short_send_seed = seed & 4 ? seed : 0;
		rig_use_digests(rig, seed >> 3);
		rig_connect(rig);
		assert_string_equal(rig->queue->protection, "TLS 1.3");
		assert_string_equal(SSL_get_cipher_name(rig->ssl),
				    seed & 1 ? "TLS_AES_256_GCM_SHA384" : "TLS_AES_128_GCM_SHA256");
		for (unsigned round = 0; round < 6; round++) {
			rig_exchange(rig);
			assert_true(SSL_key_update(rig->ssl, SSL_KEY_UPDATE_REQUESTED));
		}
		rig_destroy(rig);
	}
}

static void falls_back_to_identity_0_and_io_queues_follow(void **state)
{
	struct rig *admin = create_pair(KEY_256, 0), *io = create_pair(KEY_256, 0);

	add_certificate(admin);
	rig_open(admin);
	assert_false(rig_accept(admin));
	assert_true(rig_accept(admin));
	rig_greet(admin);
	rig_exchange(admin);

	io->params.admin = admin->queue;
	assert_true(dup2(admin->listener, io->listener) >= 0);
	rig_connect(io);
	rig_exchange(io);
	rig_destroy(io);
	rig_destroy(admin);
}

static void a_chosen_identity_is_the_only_one(void **state)
{
	for (int version = 0; version < 2; version++) {
		struct rig *rig = create_pair(KEY_256, !version);

		rig->path.tls_identity = version;
		rig_open(rig);
		assert_false(rig_accept(rig));
		expect_refusal(rig, version ? "(identity version 1)" : "(identity version 0)");
	}
}

static void expect_two_failed_handshakes(struct rig *rig, const char *reason)
{
	rig_open(rig);
	assert_false(rig_accept(rig));
	assert_false(rig_accept(rig));
	expect_refusal(rig, reason);
}

static void refuses_a_wrong_key(void **state)
{
	struct rig *rig = create_pair(KEY_256, 0);

	known.key[0] ^= 1;
	expect_two_failed_handshakes(rig, "same tls_key for this hostnqn and nqn, and whether it "
					  "needs tls_compat (identity versions 1 and 0)");
}

static void refuses_a_certificate(void **state)
{
	struct rig *rig = create_pair(KEY_256, 1);

	known.identity[0] = '\0';
	add_certificate(rig);
	expect_two_failed_handshakes(rig, "a certificate instead of our pre-shared key");
}

static void refuses_tls_1_2(void **state)
{
	struct rig *rig = create_pair(KEY_256, 1);

	add_certificate(rig);
	assert_true(SSL_CTX_set_max_proto_version(rig->server, TLS1_2_VERSION));
	expect_two_failed_handshakes(rig, "offers no TLS 1.3");
}

/* Such a target may hang up, send a termination request, or greet us regardless. */
static void refuses_a_target_without_tls(void **state)
{
	for (unsigned manner = 0; manner < 3; manner++) {
		struct rig *rig = create_client(KEY_256);

		rig_open(rig);
		for (unsigned attempt = 0; attempt < 2; attempt++) {
			uint8_t record_type;

			rig_accept(rig);
			rig_read(rig, &record_type, 1);
			assert_int_equal(record_type, SSL3_RT_HANDSHAKE);
			if (manner == 1)
				script_termination(&rig->script, PDU_FAULT_HEADER_FIELD);
			if (manner == 2)
				script_icreq(&rig->script, 0, 4 * KIB);
			if (manner)
				rig_play(rig);
			else
				rig_hang_up(rig);
		}
		expect_refusal(rig, "offers no TLS");
	}
}

static void refuses_a_malformed_key(void **state)
{
	struct rig *rig = create_client("NVMeTLSkey-1:01:AAAA:");

	rig_open(rig);
	rig_expect_failure(rig, "cannot use tls_key");
	assert_int_equal(calls.sends, 0);
	rig_destroy(rig);
}

static void gathers_small_pdus_into_one_record(void **state)
{
	struct rig *rig = create_pair(KEY_256, 1);
	const unsigned count = 16, record_overhead = 5 + 1 + 16;
	int waiting = 0;

	rig_connect(rig);
	calls = (struct rig_calls){0};
	for (unsigned slot = 0; slot < count; slot++)
		rig_submit(rig, slot, DATA_TO_TARGET, 512, true);
	rig_wait(rig, ioctl(rig->peer, FIONREAD, &waiting) == 0 && waiting);
	assert_int_equal(waiting, count * (sizeof(struct pdu_command) + 512) + record_overhead);
	for (unsigned slot = 0; slot < count; slot++) {
		rig_expect_command(rig, &rig->requests[slot], true);
		script_response(&rig->script, rig->requests[slot].cid, 0);
	}
	rig_play(rig);
	rig_expect_success(rig, &rig->requests[count - 1]);
	assert_int_equal(calls.sends, 1);
	assert_int_equal(calls.receives, 1);
	assert_int_equal(calls.buffers_held, 0);
	rig_destroy(rig);
}

/* With little memory a pass takes little, and OpenSSL is left holding what epoll cannot see. */
static void finishes_input_that_outlasts_a_pass(void **state)
{
	struct rig *rig = create_pair(KEY_256, 1);
	const unsigned count = 48;

	rig_connect(rig);
	for (unsigned slot = 0; slot < count; slot++) {
		rig_expect_command(rig, rig_submit(rig, slot, DATA_FROM_TARGET, 512, true), false);
		script_data(&rig->script, rig->requests[slot].cid, 0, 512, WITH_SUCCESS);
	}
	calls.refuse_buffers = 1;
	rig_play(rig);
	for (unsigned slot = 0; slot < count; slot++)
		rig_expect_success(rig, &rig->requests[slot]);
	rig_destroy(rig);
}

static void a_forged_record_costs_the_connection(void **state)
{
	const uint8_t record[5 + 64] = {SSL3_RT_APPLICATION_DATA, 3, 3, 0, 64};
	struct rig *rig = create_pair(KEY_256, 1);

	rig_connect(rig);

	const struct request *request = rig_submit(rig, 0, DATA_NONE, 0, false);

	rig_expect_command(rig, request, false);
	script_response(&rig->script, request->cid, 0);
	rig_play(rig);
	assert_int_equal(write(rig->peer, record, sizeof(record)), sizeof(record));
	rig_expect_failure(rig, "TLS failed: decryption failed");
	assert_true(request->done);
	rig_destroy(rig);
}

static void notices_the_end_of_the_stream(void **state)
{
	for (unsigned polite = 0; polite < 2; polite++) {
		struct rig *rig = create_pair(KEY_256, 1);

		rig_connect(rig);
		if (polite)
			SSL_shutdown(rig->ssl);
		else
			rig_hang_up(rig);
		rig_expect_failure(rig, "closed the connection");
		rig_destroy(rig);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(carries_traffic_with_each_hash_and_identity),
		cmocka_unit_test(falls_back_to_identity_0_and_io_queues_follow),
		cmocka_unit_test(a_chosen_identity_is_the_only_one),
		cmocka_unit_test(refuses_a_wrong_key),
		cmocka_unit_test(refuses_a_certificate),
		cmocka_unit_test(refuses_tls_1_2),
		cmocka_unit_test(refuses_a_target_without_tls),
		cmocka_unit_test(refuses_a_malformed_key),
		cmocka_unit_test(gathers_small_pdus_into_one_record),
		cmocka_unit_test(finishes_input_that_outlasts_a_pass),
		cmocka_unit_test(a_forged_record_costs_the_connection),
		cmocka_unit_test(notices_the_end_of_the_stream),
	};

	return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
