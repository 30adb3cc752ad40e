/* Input: an ANA log, parsed at its own length and again padded to the length we would ask for. */
#include <errno.h>

#include "fuzz.h"
#include "nvme/parse/ana.h"

static void parse(const void *log, size_t length)
{
	static struct ana_group groups[ANA_MAX_GROUPS];
	const char *why = NULL;
	int count = ana_parse(groups, log, length, &why);

	if (count < 0) {
		REQUIRE(count == -EPROTO && why);
		return;
	}
	REQUIRE(count <= ANA_MAX_GROUPS && 16 + 32 * (size_t)count <= length);
	for (int i = 0; i < count; i++) {
		REQUIRE(groups[i].id);
		REQUIRE(strcmp(ana_state_name(groups[i].state), "unknown") != 0);
		for (int earlier = 0; earlier < i; earlier++)
			REQUIRE(groups[earlier].id != groups[i].id);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint32_t groups = 0;

	parse(data, size);
	memcpy(&groups, data, size < sizeof(groups) ? size : sizeof(groups));

	size_t length = ana_log_size(groups);
	void *log = fuzz_padded(data, size, length);

	REQUIRE(length >= 16 && length <= 65536 && length % 4 == 0);
	parse(log, length);
	free(log);
	return 0;
}
