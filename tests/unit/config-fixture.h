/* What the configuration's tests share. They run in a directory of their own. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "config/config.h"

/* Made up for these tests. */
#define HOST_BASE64 "ypeBEsobvcr6wjGzmiPcTaeG7/gUfE5yuYB3ha/uSLtMIFwQ"
#define HOST_KEY "DHHC-1:00:" HOST_BASE64 ":"
#define CONTROLLER_KEY "DHHC-1:01:PiPoFgA5WUoziU9lZOGxNIu9egCI1CxKy3PurtWcAJ35p0+J:"
#define TLS_KEY "NVMeTLSkey-1:01:Ln0sA6lQeuJl7PW1NWiFpTOTogKdJBOUmXJloaJa78axCsTi:"

#define UUID_A "00112233-4455-6677-8899-aabbccddeeff"
#define UUID_B "ff112233-4455-6677-8899-aabbccddeeff"

/* A file of one target, with more keys. */
#define TCP(more) \
	"targets = ({ nqn = \"n\"; transport = \"tcp\"; traddr = \"192.0.2.1\"; " more " });"
#define RDMA(more) \
	"targets = ({ nqn = \"n\"; transport = \"rdma\"; traddr = \"192.0.2.1\"; " more " });"
#define MIXED(outer, rdma)                                         \
	"targets = ({ nqn = \"n\"; traddr = \"192.0.2.1\"; " outer \
	" paths = ({ transport = \"rdma\"; " rdma " }, { transport = \"tcp\"; }); });"

#define CONFIG_TEST(test) cmocka_unit_test_setup_teardown(test, fixture_setup, fixture_teardown)

extern struct config config;

int fixture_setup(void **state);
int fixture_teardown(void **state);

void write_bytes(const char *file, const void *bytes, size_t length);
/* With mode 0600. */
void write_file(const char *file, const char *text);
/* Loads test.conf into config, which must work, and returns the first target if there is one. */
const struct target_config *reload(void);
const struct target_config *load(const char *text);
/* Loading test.conf must fail with a message that starts with place and holds cause. */
void reload_fails(const char *location, const char *cause);
void load_fails(const char *text, unsigned line, const char *cause);

/* What goes to the descriptor between the two calls. The text lasts until the next capture. */
void capture_start(int fd);
const char *capture_end(void);
/* What the last load or reload logged. */
extern const char *logged;

void assert_holds(const char *text, const char *part);
void assert_no_secret(const char *text);
void assert_uuid(const uint8_t uuid[16], const char *expected);
