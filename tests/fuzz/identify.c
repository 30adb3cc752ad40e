/* Input: a byte that picks the structure, a byte of parameters, then the Identify data. */
#include <errno.h>

#include "base/text.h"
#include "fuzz.h"
#include "nvme/parse/identify.h"

static void require_safe(const char *text, size_t size)
{
	char escaped[4 * 256];

	REQUIRE(strnlen(text, size) < size);
	text_escape(escaped, sizeof(escaped), text, size);
	REQUIRE(strcmp(escaped, text) == 0);
}

static void fuzz_controller(const void *data, uint8_t parameters)
{
	struct controller_info info;
	const char *why = NULL;
	bool discovery = parameters & 0x10;
	int error = identify_controller(&info, data, 12 + (parameters & 0x0f), discovery, &why);

	if (error) {
		REQUIRE(error == -EPROTO && why && !discovery);
		return;
	}
	require_safe(info.model, sizeof(info.model));
	require_safe(info.serial, sizeof(info.serial));
	require_safe(info.firmware, sizeof(info.firmware));
	require_safe(info.subnqn, sizeof(info.subnqn));
	REQUIRE(info.max_transfer >= 8 * KIB && info.max_transfer <= MIB);
	REQUIRE(!(info.max_transfer & (info.max_transfer - 1)));
	REQUIRE(info.capsule_data <= info.max_transfer);
	REQUIRE(!info.capsule_data || info.sgls & 1U << 20);
	REQUIRE(!info.ana || info.ana_transition);
}

static void fuzz_namespace(const void *data, uint8_t parameters)
{
	static const struct namespace_ids none;
	uint32_t max_transfer = 4 * KIB << (parameters & 7);
	struct namespace_info info;

	identify_namespace(&info, 7, data);
	identify_check_transfer(&info, max_transfer);
	REQUIRE(info.nsid == 7);
	if (!info.active) {
		REQUIRE(!info.unsupported && !info.blocks && !info.block_shift && !info.ana_group);
		REQUIRE(memcmp(&info.ids, &none, sizeof(none)) == 0);
		return;
	}
	REQUIRE(info.block_shift >= 9 && info.block_shift <= 16);
	REQUIRE(info.blocks <= (uint64_t)INT64_MAX >> info.block_shift);
	REQUIRE(!(info.boundary & (info.boundary - 1)));
	REQUIRE(info.unsupported || (info.blocks && 1U << info.block_shift <= max_transfer));
}

static void fuzz_list(const void *data, uint32_t after)
{
	uint32_t nsids[IDENTIFY_SIZE / 4];
	const char *why = NULL;
	int count = identify_list(nsids, data, after, &why);

	REQUIRE(count >= 0 ? count <= IDENTIFY_SIZE / 4 : count == -EPROTO && why);
	for (int i = 0; i < count; i++) {
		REQUIRE(nsids[i] > after && nsids[i] != UINT32_MAX);
		after = nsids[i];
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size < 2)
		return 0;

	void *page = fuzz_padded(data + 2, size - 2, IDENTIFY_SIZE);

	if (data[0] % 3 == 0)
		fuzz_controller(page, data[1]);
	else if (data[0] % 3 == 1)
		fuzz_namespace(page, data[1]);
	else
		fuzz_list(page, data[1]);
	free(page);
	return 0;
}
